"""The input paths of a run, and their date placeholders."""

from dataclasses import asdict, dataclass, replace
from datetime import date, timedelta
from typing import Self

RUN_DATE_PLACEHOLDER = "{date}"
PREVIOUS_DAY_PLACEHOLDER = "{day}"


@dataclass(frozen=True)
class InputPaths:
    """Each path is a file, directory or glob, except `images`, which is a directory."""

    interactions: str | None = None
    items: str | None = None
    users: str | None = None
    stock: str | None = None
    images: str | None = None
    image_features: str | None = None

    @property
    def has_tables(self) -> bool:
        """Whether any input of the ingest stage is set."""
        return any((self.interactions, self.items, self.users, self.stock))

    def expand_date(self, run_date: date | None) -> Self:
        """Return the paths with `{date}` replaced by `run_date`, if it is set, and `{day}` by the day before it."""
        if run_date is None:
            return self
        previous_day = run_date - timedelta(days=1)
        expanded_paths = {
            name: path.replace(RUN_DATE_PLACEHOLDER, str(run_date)).replace(PREVIOUS_DAY_PLACEHOLDER, str(previous_day))
            for name, path in asdict(self).items()
            if path
        }
        return replace(self, **expanded_paths)

    def select_dated(self) -> Self:
        """Return only the paths that contain a date placeholder, with the others unset."""
        dated_paths = {
            name: path
            for name, path in asdict(self).items()
            if path and (RUN_DATE_PLACEHOLDER in path or PREVIOUS_DAY_PLACEHOLDER in path)
        }
        return type(self)(**dated_paths)
