"""What a study reports: the sizes of its data, and its trials' results aggregated over seeds."""

from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from hvacf.config.models import ModelSettings
from hvacf.data.arrays import MISSING_INDEX
from hvacf.data.dataset import Dataset
from hvacf.study.results import EmbeddingAnalysis, TrialResult
from hvacf.study.split import TemporalSplit


@dataclass(frozen=True)
class DatasetStatistics:
    """The paper's Table 1, and the sizes of the training and test periods."""

    user_count: int
    item_count: int  # with at least one interaction
    interaction_count: int
    train_item_count: int
    train_image_count: int
    train_interaction_count: int
    test_user_count: int
    test_interaction_count: int

    @classmethod
    def from_split(cls, dataset: Dataset, split: TemporalSplit) -> Self:
        """Return the statistics of `dataset` and of its `split`."""
        images = split.train_dataset.items.images
        return cls(
            user_count=len(dataset.users),
            item_count=int(np.count_nonzero(dataset.items.counts.total)),
            interaction_count=len(dataset.users.interactions.item_indices),
            train_item_count=len(split.train_dataset.items),
            train_image_count=int(np.sum(images.row_indices != MISSING_INDEX)) if images else 0,
            train_interaction_count=len(split.train_dataset.users.interactions.item_indices),
            test_user_count=len(split.test.users),
            test_interaction_count=len(split.test.ground_truth.item_indices),
        )


class MetricSummary(NamedTuple):
    """The mean of a metric over seeds, and its sample standard deviation if there are several."""

    mean: float
    standard_deviation: float | None


@dataclass(frozen=True)
class CompletedVariant:
    """One setting of a model, with its result for each seed."""

    model_settings: ModelSettings
    results: tuple[TrialResult, ...]

    def summarize_metric(self, metric_name: str) -> MetricSummary:
        """Return the summary over seeds of the TrialResult field `metric_name`."""
        values = [getattr(result, metric_name) for result in self.results]
        standard_deviation = float(np.std(values, ddof=1)) if len(values) > 1 else None
        return MetricSummary(float(np.mean(values)), standard_deviation)


@dataclass(frozen=True)
class SkippedVariant:
    """One setting of a model that has no results."""

    reason: str


Variant = CompletedVariant | SkippedVariant


@dataclass(frozen=True)
class StudySummary:
    """The data of the paper's tables and figures. All but `models` are empty unless the study trained HVACF."""

    models: dict[str, Variant]  # Table 3
    ablations: dict[str, Variant] = field(default_factory=dict)  # Table 4
    sweeps: dict[str, dict[float, Variant]] = field(default_factory=dict)  # Figure 2, by setting name and value
    embeddings: EmbeddingAnalysis | None = None  # Figures 3 and 4
