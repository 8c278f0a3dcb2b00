"""The settings that define a run's lists, which a rollback or a retraction scores with again."""

from ast import literal_eval
from typing import Any

from hvacf.config.settings import ScoreSettings, Settings
from hvacf.warehouse.registry.artifact import read_manifest
from hvacf.warehouse.registry.models import get_model_directory
from hvacf.warehouse.registry.runs import RunRecord
from hvacf.warehouse.warehouse import Warehouse


def select_score_settings(settings: ScoreSettings) -> dict[str, Any]:
    """Return the keys of `settings` that a run records. The device belongs to the host, so it is not among them."""
    return settings.model_dump(mode="json", exclude={"device"})


def format_length_settings(settings: Settings) -> str:
    """Return the keys of `settings` that limit the length of a list, as stored in `runs.length_settings`."""
    return repr((settings.score.k, settings.score.allow_repeats, settings.rules.max_per))


def read_score_settings(warehouse: Warehouse, run: RunRecord) -> dict[str, Any]:
    """Return the score settings of `run`. Those that format 1 did not record come from its model in `warehouse`."""
    if run.score_settings is not None:
        return run.score_settings
    k, allow_repeats, _ = literal_eval(run.length_settings)
    model_settings = read_manifest(get_model_directory(warehouse, run.model_version))["settings"]
    return {"k": k, "allow_repeats": allow_repeats, "similar_k": model_settings["score"]["similar_k"]}
