"""The paper's Figures 2, 3 and 4, as PNG files."""

import io
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from hvacf.study.results import EmbeddingAnalysis, EmbeddingStatistics
from hvacf.study.summary import CompletedVariant, StudySummary, Variant

SETTING_SYMBOLS = {"gamma": "γ", "curvature": "c"}


class _SeriesStyle(NamedTuple):
    label: str
    color: str
    colormap: str


def render_figures(summary: StudySummary) -> dict[str, bytes]:
    """Return each figure that `summary` has data for, by file name."""
    figures = {}
    if summary.sweeps:
        figures["figure2.png"] = _plot_sweeps(summary.sweeps)
    if summary.embeddings:
        figures["figure3.png"] = _plot_norms(summary.embeddings)
        figures["figure4.png"] = _plot_tsne(summary.embeddings)
    return {file_name: _encode_png(figure) for file_name, figure in figures.items()}


def _plot_sweeps(sweeps: dict[str, dict[float, Variant]]) -> Figure:
    figure = Figure((9, 3.2), layout="constrained")
    for axes, (setting_name, variants) in zip(figure.subplots(1, len(sweeps)), sweeps.items(), strict=True):
        auc_summaries = [
            variant.summarize_metric("auc") if isinstance(variant, CompletedVariant) else (None, None)
            for variant in variants.values()
        ]
        means, standard_deviations = np.array(auc_summaries, float).T  # None becomes NaN
        tick_labels = [f"{value:g}" for value in variants]
        axes.errorbar(tick_labels, means, np.nan_to_num(standard_deviations), marker="o", capsize=3)
        axes.set(xlabel=SETTING_SYMBOLS[setting_name], ylabel="test AUC")
    return figure


def _plot_norms(embeddings: EmbeddingAnalysis) -> Figure:
    figure = Figure((6, 3.2), layout="constrained")
    axes = figure.subplots()
    for statistics, style in _iterate_series(embeddings):
        bin_counts = np.array(statistics.norm_histogram)
        fractions = bin_counts / bin_counts.sum()
        axes.stairs(fractions, embeddings.bin_edges, fill=True, alpha=0.6, color=style.color, label=style.label)
    axes.set(xlabel="norm in the ball", ylabel="share")
    axes.legend()
    return figure


def _plot_tsne(embeddings: EmbeddingAnalysis) -> Figure:
    figure = Figure((12, 3.8), layout="constrained")
    combined_axes, *separate_axes = figure.subplots(1, 3, sharex=True, sharey=True)
    combined_axes.set(title="customers and items", xticks=[], yticks=[])
    for series_axes, (statistics, style) in zip(separate_axes, _iterate_series(embeddings), strict=True):
        draw_order = np.argsort(statistics.interaction_counts)
        x, y = np.array(statistics.tsne_coordinates)[draw_order].T
        counts = np.array(statistics.interaction_counts)[draw_order]
        for axes in (combined_axes, series_axes):
            scatter = axes.scatter(x, y, s=5, c=counts, cmap=style.colormap, norm=LogNorm(0.4, counts.max()))
        series_axes.set_title(style.label)
        figure.colorbar(scatter, label="purchases")
    return figure


def _iterate_series(embeddings: EmbeddingAnalysis) -> Iterator[tuple[EmbeddingStatistics, _SeriesStyle]]:
    yield embeddings.users, _SeriesStyle("customers", "tab:blue", "Blues")
    yield embeddings.items, _SeriesStyle("items", "tab:red", "Reds")


def _encode_png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=100)
    return buffer.getvalue()
