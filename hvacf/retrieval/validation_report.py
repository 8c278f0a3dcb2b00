"""Validation results as they are stored in the stage log and in run summaries. A field's alias is its stored key."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field


class StoredModel(BaseModel):
    """A frozen record that is built by field name or from stored JSON, and is dumped under its stored keys."""

    model_config = ConfigDict(
        frozen=True,
        validate_by_name=True,
        validate_by_alias=True,
        serialize_by_alias=True,
        ser_json_inf_nan="constants",
    )


class SegmentMetrics(StoredModel):
    """Metrics at k over one segment of the ground truth, such as the purchases of new items."""

    interaction_count: Annotated[int, Field(alias="purchases")]
    recall: float
    ndcg: float
    map: float
    hit_rate: float


class RankerMetrics(StoredModel):
    """One ranker's AUC and metrics at k, overall and by segment. Empty segments are omitted."""

    auc: float
    recall: float
    ndcg: float
    map: float
    hit_rate: float
    coverage: float
    by_item_count: Annotated[dict[str, SegmentMetrics], Field(alias="by_item_sales")]
    by_history_length: dict[str, SegmentMetrics]


class Lift(StoredModel):
    """The model's mean NDCG divided by that of trending. The ratio does not depend on the volume of a period."""

    ratio: float
    standard_error: Annotated[float, Field(alias="error")]


class BaselineComparison(StoredModel):
    """The metrics of a model and of the two popularity baselines on one validation split."""

    k: int
    user_count: Annotated[int, Field(alias="customers")]
    interaction_count: Annotated[int, Field(alias="purchases")]
    lift: Lift | None  # None if trending has no hit
    model: RankerMetrics
    trending: RankerMetrics
    best_sellers: RankerMetrics


class EpochScores(StoredModel):
    """The selection metric, `auc` or `ndcg`, and its value after each number of epochs that was evaluated."""

    criterion: str
    by_epoch_count: Annotated[dict[int, float], Field(alias="by_epochs")]


class ValidationReport(BaselineComparison):
    """A baseline comparison, with the history of the validation fit."""

    losses: list[float]  # one for each epoch
    scores: EpochScores
    fitted_arrays: Annotated[dict[str, list[float]], Field(alias="fitted")]  # the arrays tuned on the validation split
