import pytest

from hvacf.pipeline.runner import run_pipeline
from hvacf.sources.paths import InputPaths
from tests.support import create_context, write_file

NIGHTLY_DATES = ["2025-04-28", "2025-04-29", "2025-04-30"]
NIGHTLY_SETTINGS = ("score.k=10", "model.max_epochs=2")


@pytest.fixture(scope="session")
def nightly_warehouse(spark, synthetic_dataset, tmp_path_factory):
    """A warehouse after one run for each of NIGHTLY_DATES, each given only the events since the run before it."""
    directory = tmp_path_factory.mktemp("nightly")
    events = synthetic_dataset.interactions
    for start_date, run_date in zip(["2000", *NIGHTLY_DATES], NIGHTLY_DATES, strict=False):
        new_events = events[events.timestamp.between(start_date, run_date, "left")]
        paths = InputPaths(write_file(directory / "day.csv", new_events))
        run_pipeline(create_context(directory / "w", run_date, *NIGHTLY_SETTINGS), paths)
    return directory / "w"
