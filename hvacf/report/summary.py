"""Stage results as text, for the terminal, the log and the report."""

from hvacf.errors import sanitize_text
from hvacf.warehouse.registry.stage_results import (
    FeaturesResult,
    GateResult,
    IngestResult,
    InputCounts,
    ScoreResult,
    StageResult,
    TrainResult,
    TripletsResult,
)

RANKER_NAMES = ("model", "trending", "best_sellers")  # fields of BaselineComparison

# Both are keyed by the fields of RankerMetrics.
METRIC_LABELS = {
    "auc": "AUC",
    "recall": "Recall",
    "ndcg": "NDCG",
    "map": "MAP",
    "hit_rate": "Hit rate",
    "coverage": "Coverage",
}
SEGMENT_LABELS = {"by_item_count": "item's sales", "by_history_length": "history"}


def describe_result(result: StageResult) -> list[str]:
    """Return the lines of text that summarize a stage's `result`, without control characters."""
    return [sanitize_text(line) for line in (*_describe_counts(result), *result.notes)]


def _describe_counts(result: StageResult) -> list[str]:
    match result:
        case IngestResult():
            return _describe_ingest(result)
        case FeaturesResult():
            return _describe_features(result)
        case TripletsResult():
            return [f"{result.row_count:,} purchases, {result.user_count:,} customers, {result.item_count:,} items"]
        case TrainResult():
            return _describe_train(result)
        case GateResult():
            return [f"{'approved' if result.is_approved else 'refused'}: {result.reason}"]
        case ScoreResult():
            return _describe_score(result)
        case _:
            raise TypeError(f"result has the unsupported type {type(result).__name__}")


def _describe_ingest(result: IngestResult) -> list[str]:
    inputs = {"interactions": result.interactions, "items": result.items, "users": result.users, "stock": result.stock}
    return [f"{name}: {_describe_input(counts)}" for name, counts in inputs.items() if counts is not None]


def _describe_input(counts: InputCounts) -> str:
    counts_by_label = {
        "rows": counts.row_count,
        "rejects": counts.reject_count,
        "left out": counts.skipped_count,
        "new": counts.new_count,
    }
    return ", ".join(f"{count:,} {label}" for label, count in counts_by_label.items() if count is not None)


def _describe_features(result: FeaturesResult) -> list[str]:
    lines = [f"{result.image_count:,} photos, {result.encoded_count:,} new or changed"]
    lines += [f"{count:,} skipped: {status}" for status, count in result.skipped_counts.items()]
    return lines


def _describe_train(result: TrainResult) -> list[str]:
    selection_method = "picked by validation" if result.validation else "without validation"
    lines = [result.model_version, f"{result.epoch_count} epochs, {selection_method}"]
    if result.resumed_epoch_count:
        lines.append(f"resumed after {result.resumed_epoch_count} epochs")
    return lines


def _describe_score(result: ScoreResult) -> list[str]:
    return [
        f"{result.row_count:,} rows for {result.user_count:,} customers ({result.fallback_user_count:,} from trending)",
        f"{result.eligible_item_count:,} items on offer, {result.similar_row_count:,} similar-item rows",
        f"{'live' if result.went_live else 'not live'}, from {result.model_version}",
        *(f"{table_name}: used the first snapshot, of {day}" for table_name, day in result.later_snapshots.items()),
    ]
