"""The result of each stage, as stored in `stage_log` and `summaries/<date>.json`. A field's alias is its stored key."""

from datetime import date
from typing import Annotated, ClassVar, Self

from pydantic import Field

from hvacf.config.settings import DataSettings
from hvacf.retrieval.validation_report import StoredModel, ValidationReport

# The stored JSON has no key for a field with this annotation if its value is None.
OMIT_IF_NONE = Field(exclude_if=lambda value: value is None)


class StageResult(StoredModel):
    """The base class of the stages' results."""

    stage_name: ClassVar[str]  # the value of `stage_log.stage`

    duration_seconds: Annotated[float, Field(alias="seconds")] = 0.0
    notes: Annotated[tuple[str, ...], Field(exclude_if=lambda notes: not notes)] = ()  # lines for the summary

    def add_notes(self, notes: list[str]) -> Self:
        """Return a copy with `notes` after its own."""
        return self.model_copy(update={"notes": (*self.notes, *notes)})


class InputCounts(StoredModel):
    """The row counts of one ingested input."""

    row_count: Annotated[int, Field(alias="rows")]
    reject_count: Annotated[int, Field(alias="rejects")]
    # Interactions only: valid rows of an ignored event type or of another category, and events not stored before.
    skipped_count: Annotated[int | None, Field(alias="left out"), OMIT_IF_NONE] = None
    new_count: Annotated[int | None, Field(alias="new"), OMIT_IF_NONE] = None


class IngestResult(StageResult):
    """The counts of each input that was given. The others are not stored, so they keep the date's earlier counts."""

    stage_name = "ingest"

    interactions: Annotated[InputCounts | None, OMIT_IF_NONE] = None
    items: Annotated[InputCounts | None, OMIT_IF_NONE] = None
    users: Annotated[InputCounts | None, OMIT_IF_NONE] = None
    stock: Annotated[InputCounts | None, OMIT_IF_NONE] = None


class FeaturesResult(StageResult):
    """The number of images that have features, that this run encoded, and that were skipped."""

    stage_name = "features"

    image_count: Annotated[int, Field(alias="photos")]
    encoded_count: Annotated[int, Field(alias="encoded")]
    skipped_counts: Annotated[dict[str, int], Field(alias="skipped")]  # by status


class TripletsResult(StageResult):
    """The size of the training data, and the cutoff, settings and table versions that define it."""

    stage_name = "triplets"

    row_count: Annotated[int, Field(alias="rows")]
    user_count: Annotated[int, Field(alias="users")]
    item_count: Annotated[int, Field(alias="items")]
    cutoff_micros: Annotated[int, Field(alias="now")]
    data_settings: Annotated[DataSettings, Field(alias="data")]
    table_versions: dict[str, int]


class TrainResult(StageResult):
    """The version of the saved model, and the history of its training."""

    stage_name = "train"

    model_version: str
    epoch_count: Annotated[int, Field(alias="epochs")]
    losses: list[float]  # one for each epoch of the final fit
    validation: ValidationReport | None
    shard_row_counts: Annotated[list[int], Field(alias="shard_rows")]  # by worker rank
    resumed_epoch_count: Annotated[int, Field(alias="resumed_epochs")]  # restored from checkpoints
    warm_start_versions: Annotated[dict[str, str], Field(alias="warm_started")]  # the source model, by phase


class GateResult(StageResult):
    """The gate's decision on the model of the run date."""

    stage_name = "gate"

    candidate_version: Annotated[str, Field(alias="candidate")]
    is_approved: Annotated[bool, Field(alias="approved")]
    reason: str


class ScoreResult(StageResult):
    """The size of the output, and whether it went live."""

    stage_name = "score"

    model_version: str
    row_count: Annotated[int, Field(alias="rows")]
    user_count: Annotated[int, Field(alias="customers")]
    fallback_user_count: Annotated[int, Field(alias="from_trending")]
    eligible_item_count: Annotated[int, Field(alias="items_on_offer")]
    similar_row_count: Annotated[int, Field(alias="similar_rows")]
    went_live: bool
    failed_checks: Annotated[list[str], Field(alias="faults")]
    later_snapshots: dict[str, date]  # by table: the date of a first snapshot that is later than the run date


class RunSummary(StoredModel):
    """The result of each stage that has finished for `run_date`."""

    run_date: date
    ingest: Annotated[IngestResult | None, OMIT_IF_NONE] = None
    features: Annotated[FeaturesResult | None, OMIT_IF_NONE] = None
    triplets: Annotated[TripletsResult | None, OMIT_IF_NONE] = None
    train: Annotated[TrainResult | None, OMIT_IF_NONE] = None
    gate: Annotated[GateResult | None, OMIT_IF_NONE] = None
    score: Annotated[ScoreResult | None, OMIT_IF_NONE] = None

    @property
    def results(self) -> list[StageResult]:
        """The results that are present, in stage order."""
        results = (self.ingest, self.features, self.triplets, self.train, self.gate, self.score)
        return [result for result in results if result is not None]
