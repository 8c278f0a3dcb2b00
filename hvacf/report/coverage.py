"""Catalogue coverage and popularity bias of a run's recommendations."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow.compute as pc

from hvacf.data.arrays import FloatArray, IndexArray, find_indices
from hvacf.serving.published_run import PublishedRun
from hvacf.warehouse.tables import RECOMMENDATIONS

COVERAGE_K = 20
ITEM_FRACTIONS = np.linspace(0, 1, 101)  # the index is the percentage


@dataclass(frozen=True)
class CoverageStatistics:
    """Statistics of the top COVERAGE_K of all users, over the eligible items.

    A curve has, for each of ITEM_FRACTIONS, the fraction of the total that the best-selling items account for.
    """

    coverage: float  # the fraction of the items that are recommended at least once
    recommendation_curve: FloatArray
    sales_curve: FloatArray  # of time-decayed purchases

    @classmethod
    def from_run(cls, run: PublishedRun) -> Self:
        """Return the statistics of the recommendations that `run` wrote."""
        index = run.serving_index
        eligible_ids = index.item_ids.take(index.eligible_items)
        recommendations = run.warehouse.open_dataset(RECOMMENDATIONS, run.record.run_date)
        recommendation_counts = np.zeros(len(eligible_ids))
        for batch in recommendations.to_batches(["item_id"], pc.field("rank") <= COVERAGE_K, batch_size=2**22):
            item_indices = find_indices(batch["item_id"], eligible_ids)
            recommendation_counts += np.bincount(item_indices, minlength=len(eligible_ids))
        recent_sales = np.expm1(index.trend[index.eligible_products])
        sales_order = np.argsort(-recent_sales, kind="stable")
        return cls(
            coverage=float(np.mean(recommendation_counts > 0)),
            recommendation_curve=_compute_cumulative_curve(recommendation_counts, sales_order),
            sales_curve=_compute_cumulative_curve(recent_sales, sales_order),
        )


def _compute_cumulative_curve(amounts: FloatArray, order: IndexArray) -> FloatArray:
    cumulative_fractions = np.append(0, amounts[order].cumsum()) / (amounts.sum() or 1)
    return np.interp(ITEM_FRACTIONS, np.linspace(0, 1, len(cumulative_fractions)), cumulative_fractions)
