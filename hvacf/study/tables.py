"""A study's results as Markdown and CSV."""

from collections.abc import Mapping
from datetime import date

from hvacf.data.csv_export import encode_csv
from hvacf.study.plan import SearchSpace, TuningResult
from hvacf.study.results import EmbeddingAnalysis, TrialFailure
from hvacf.study.summary import DatasetStatistics, SkippedVariant, StudySummary, Variant

METRIC_LABELS = {"auc": "AUC", "recall": "Recall@20", "ndcg": "NDCG@20"}  # by TrialResult field name
CSV_COLUMNS = (
    "name",
    "skipped",
    "auc",
    "auc_deviation",
    "recall",
    "recall_deviation",
    "ndcg",
    "ndcg_deviation",
    "learning_rate",
    "weight_decay",
    "epochs",
)
# The paper's AUCs on Amazon Women, Amazon Men and TOWN Women.
PAPER_AUCS = {
    "rand": (0.499, 0.499, 0.499),
    "bprmf": (0.702, 0.717, 0.741),
    "hbpr": (0.711, 0.743, 0.716),
    "hrec": (0.762, 0.808, 0.784),
    "lfm": (0.679, 0.703, 0.685),
    "hml": (0.777, 0.818, 0.795),
    "vbpr": (0.730, 0.756, 0.728),
    "dvbpr": (0.776, 0.818, 0.790),
    "deepstyle": (0.728, 0.730, 0.700),
    "acf": (0.767, 0.797, 0.772),
    "hvacf": (0.804, 0.830, 0.810),
    "complete": (0.804, 0.830, 0.810),
    "Euclidean distance": (0.755, 0.790, 0.775),
    "without the adjustment loss": (0.701, 0.749, 0.722),
    "without aggregation": (0.745, 0.809, 0.779),
    "without attention": (0.798, 0.827, 0.807),
    "attention without photos": (0.798, 0.826, 0.808),
    "attention without v": (0.799, 0.828, 0.808),
    "attention without p": (0.798, 0.827, 0.807),
}


def render_csv_files(summary: StudySummary, statistics: DatasetStatistics) -> dict[str, bytes]:
    """Return the CSV file of `statistics` and of each non-empty table of `summary`, by file name."""
    counts = _label_statistics(statistics)
    files = {"table1.csv": encode_csv(list(counts), [counts.values()])}
    tables = {
        "table3.csv": summary.models,
        "table4.csv": summary.ablations,
        "figure2.csv": _label_sweeps(summary, separator="="),
    }
    for file_name, variants in tables.items():
        if variants:
            rows = [_build_csv_row(name, variant) for name, variant in variants.items()]
            files[file_name] = encode_csv(CSV_COLUMNS, rows)
    return files


def describe_method(run_date: date, split_mode: str, search_space: SearchSpace) -> str:
    """Return the paragraph that states the `run_date`, `split_mode` and `search_space` of a study."""
    return (
        f"First purchases before {run_date}, split 7:1:2 by time ({split_mode}). "
        f"Learning rates {search_space.learning_rates} and penalties {search_space.weight_decays} are picked on "
        "validation, as are the epochs; lightfm, fm and hvacf-plus keep their defaults. "
        f"Figures are of the test period, among items sold in training, over {search_space.seed_count} seed(s)."
    )


def render_study_markdown(summary: StudySummary, statistics: DatasetStatistics, method_description: str) -> str:
    """Return the text of `study.md`: `method_description`, `statistics`, then the tables and figures of `summary`."""
    counts = _label_statistics(statistics)
    counts_table = _format_table(list(counts), [[f"{count:,}" for count in counts.values()]])
    blocks = ["# Study", method_description, "## Table 1: the data", counts_table]
    if not statistics.train_image_count:
        blocks.append(
            "There are no photos, so ACF and HVACF attend without them, and models that need them are skipped."
        )
    blocks += ["## Table 3: models", _format_variants(summary.models)]
    if summary.ablations:
        blocks += [
            "## Table 4: ablations",
            "At the complete model's learning rate and penalty.",
            _format_variants(summary.ablations),
            "## Figure 2: γ and c",
            "![AUC against γ and c](figure2.png)",
            _format_variants(_label_sweeps(summary, separator=" = ")),
        ]
    if summary.embeddings:
        blocks += [
            "## Figures 3 and 4: the embeddings",
            _describe_embeddings(summary.embeddings),
            "![Norms](figure3.png)\n![t-SNE](figure4.png)",
        ]
    return "\n\n".join(blocks) + "\n"


def render_tuning_markdown(tuning: TuningResult, selection_metric: str) -> str:
    """Return a Markdown table of the grid of `tuning`, whose validation scores are values of `selection_metric`."""
    header = ["Rate", "Penalty", f"Validation {selection_metric.upper()}", *METRIC_LABELS.values(), ""]
    field_names = ["validation_score", *METRIC_LABELS]
    rows = []
    for model_settings, outcome in tuning.grid_points:
        if isinstance(outcome, TrialFailure):
            metric_cells = ["diverged"] * len(field_names)
        else:
            metric_cells = [f"{getattr(outcome, name):.4f}" for name in field_names]
        marker = "picked" if model_settings == tuning.best_settings else ""
        rows.append([f"{model_settings.learning_rate:g}", f"{model_settings.weight_decay:g}", *metric_cells, marker])
    return _format_table(header, rows)


def _label_statistics(statistics: DatasetStatistics) -> dict[str, int]:
    """Return the values of `statistics` by their column names in Table 1."""
    return {
        "customers": statistics.user_count,
        "items": statistics.item_count,
        "purchases": statistics.interaction_count,
        "training items": statistics.train_item_count,
        "with photos": statistics.train_image_count,
        "training purchases": statistics.train_interaction_count,
        "tested customers": statistics.test_user_count,
        "tested purchases": statistics.test_interaction_count,
    }


def _label_sweeps(summary: StudySummary, separator: str) -> dict[str, Variant]:
    """Return the variants of all sweeps of `summary`, keyed by setting name and value joined with `separator`."""
    return {
        f"{setting_name}{separator}{value}": variant
        for setting_name, variants in summary.sweeps.items()
        for value, variant in variants.items()
    }


def _build_csv_row(name: str, variant: Variant) -> list[object]:
    if isinstance(variant, SkippedVariant):
        return [name, variant.reason, *[None] * (len(CSV_COLUMNS) - 2)]
    metric_values = [value for metric_name in METRIC_LABELS for value in variant.summarize_metric(metric_name)]
    model_settings = variant.model_settings
    mean_epoch_count = variant.summarize_metric("epoch_count").mean
    return [name, None, *metric_values, model_settings.learning_rate, model_settings.weight_decay, mean_epoch_count]


def _describe_embeddings(embeddings: EmbeddingAnalysis) -> str:
    correlation = embeddings.norm_popularity_correlation
    correlation_text = "undefined" if correlation is None else f"{correlation:.3f}"
    return (
        f"The mean norm is {embeddings.users.mean_norm:.3f} for customers and {embeddings.items.mean_norm:.3f} "
        f"for items. The correlation of an item's norm with its purchases is {correlation_text} (the paper: -0.360)."
    )


def _format_variants(variants: Mapping[str, Variant]) -> str:
    """Return a Markdown table of `variants`, with a column of the paper's AUCs if it reports any of them."""
    header = ["", *METRIC_LABELS.values(), "Rate, penalty, epochs"]
    rows = [[name, *_format_variant_cells(variant)] for name, variant in variants.items()]
    if any(name in PAPER_AUCS for name in variants):
        header.append("The paper's AUC: Women / Men / TOWN")
        for name, row in zip(variants, rows, strict=True):
            row.append(" / ".join(f"{auc:.3f}" for auc in PAPER_AUCS.get(name, ())))
    return _format_table(header, rows)


def _format_variant_cells(variant: Variant) -> list[str]:
    """Return one cell for each metric of `variant`, then one for its hyperparameters."""
    if isinstance(variant, SkippedVariant):
        return [f"skipped: {variant.reason}", "", "", ""]
    metric_cells = [
        _format_metric(*variant.summarize_metric(metric_name), precision=3 if metric_name == "auc" else 4)
        for metric_name in METRIC_LABELS
    ]
    model_settings = variant.model_settings
    if model_settings.max_epochs == 1:  # as for the untrained baselines
        return [*metric_cells, ""]
    mean_epoch_count = variant.summarize_metric("epoch_count").mean
    return [*metric_cells, f"{model_settings.learning_rate:g}, {model_settings.weight_decay:g}, {mean_epoch_count:.0f}"]


def _format_metric(mean: float, standard_deviation: float | None, precision: int) -> str:
    if standard_deviation is None:
        return f"{mean:.{precision}f}"
    return f"{mean:.{precision}f} ± {standard_deviation:.{precision}f}"


def _format_table(header: list[str], rows: list[list[str]]) -> str:
    delimiter_row = ["---"] * len(header)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, delimiter_row, *rows))
