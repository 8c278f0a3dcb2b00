import numpy as np
import pandas as pd
import pytest

from hvacf.config import load_settings
from hvacf.pipeline.ingest.stage import run_ingest
from hvacf.sources.paths import InputPaths
from hvacf.study.plan import ABLATIONS
from tests.support import create_context, invoke_cli


@pytest.fixture(scope="module")
def warehouse_directory(spark, synthetic_dataset, tmp_path_factory):
    directory = tmp_path_factory.mktemp("study")
    input_files = synthetic_dataset.write_files(directory, with_images=False)
    run_ingest(create_context(directory / "warehouse"), InputPaths(**input_files))
    return directory / "warehouse"


def test_study_writes_every_table_and_figure_and_resumes(warehouse_directory, tmp_path):
    command = ["study", "--warehouse", warehouse_directory, "--quick", "--output", tmp_path]
    command += [f"--model={name}" for name in ("rand", "bprmf", "vbpr", "hvacf")]
    command += ["--set", "model.name=hvacf", "--set", "model.max_epochs=2"]
    invoke_cli(*command)

    model_table = pd.read_csv(tmp_path / "table3.csv", index_col="name")
    assert model_table.auc["bprmf"] > 0.75
    assert model_table.auc["rand"] == pytest.approx(0.5, abs=0.04)
    assert model_table.skipped["vbpr"] == "needs photos"
    assert np.isnan(model_table.auc["vbpr"])
    assert pd.read_csv(tmp_path / "table4.csv").name.tolist() == list(ABLATIONS)
    for figure_number in (2, 3, 4):
        assert (tmp_path / f"figure{figure_number}.png").read_bytes().startswith(b"\x89PNG")

    # A study that an earlier version began resumes only if these names stay the same.
    trials_directory = warehouse_directory / "studies" / "2025-05-01-66a89e2a" / "trials"
    assert (trials_directory / "bprmf-96bbffa7e9dd96f8.json").exists()
    assert (trials_directory / "hvacf-f71a62f45e04045d-shown.json").exists()

    expected_markdown = (tmp_path / "study.md").read_text()
    deleted_file, *remaining_files = sorted(trials_directory.iterdir())
    assert remaining_files
    deleted_file.unlink()
    modification_times = [file.stat().st_mtime_ns for file in remaining_files]
    invoke_cli(*command)

    assert deleted_file.exists()
    assert [file.stat().st_mtime_ns for file in remaining_files] == modification_times
    assert (tmp_path / "study.md").read_text() == expected_markdown


def test_tuning_writes_loadable_settings(warehouse_directory, tmp_path):
    options = ["--quick", "--tune", "bprmf", "--output", tmp_path, "--set", "score.k=7"]
    invoke_cli("study", "--warehouse", warehouse_directory, *options)

    settings = load_settings(tmp_path / "bprmf.toml")
    assert settings.model.name == "bprmf"
    assert settings.model.learning_rate in (0.01, 0.001)
    assert settings.score.k == 7
