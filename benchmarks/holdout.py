"""Accuracy on the events after a public dataset's cutoff."""

from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from benchmarks.public_datasets import read_dataset, read_events
from hvacf.data.arrays import MISSING_INDEX, FloatArray, IndexArray
from hvacf.data.interactions import InteractionMatrix
from hvacf.retrieval.embedders.base import Embedder
from hvacf.retrieval.evaluation import REPORT_K
from hvacf.retrieval.metrics import HitRanks, Ranking
from hvacf.warehouse.tables import RECOMMENDATIONS
from hvacf.warehouse.warehouse import Warehouse


class Accuracy(NamedTuple):
    """Metrics at REPORT_K, rounded to four decimals. Accuracies compare by recall first."""

    recall: float
    ndcg: float

    @classmethod
    def from_recommendations(cls, recommendations: IndexArray, ground_truth: InteractionMatrix) -> Self:
        """Return the accuracy of `recommendations`, a row of item indices for each user of `ground_truth`."""
        metrics = HitRanks.from_recommendations(recommendations, ground_truth, REPORT_K).compute_metrics()
        return cls(round(metrics["recall"], 4), round(metrics["ndcg"], 4))

    def __str__(self) -> str:
        return f"Recall@{REPORT_K} {self.recall:.4f}, NDCG@{REPORT_K} {self.ndcg:.4f}"


class HoldoutEvaluator:
    """Evaluates rankings of the whole catalogue on returning users' first purchases from the cutoff on."""

    def __init__(self, data_directory: Path, dataset_name: str) -> None:
        self.dataset = read_dataset(data_directory, dataset_name)
        self.user_ids = pd.Index(self.dataset.users.ids.to_pylist())
        self.item_ids = pd.Index(self.dataset.items.ids.to_pylist())
        events = read_events(data_directory, dataset_name)
        first_events = events.groupby(["user_id", "item_id"], as_index=False).age_days.max()
        test_events = first_events[(first_events.age_days <= 0) & first_events.user_id.isin(self.user_ids)]
        # An item outside the catalogue gets an index that no ranking contains, so it counts as a false negative.
        all_item_ids = self.item_ids.append(pd.Index(test_events.item_id).difference(self.item_ids))
        self.ground_truth = InteractionMatrix.from_events(
            self.user_ids.get_indexer(test_events.user_id),
            all_item_ids.get_indexer(test_events.item_id),
            test_events.age_days.to_numpy(),
            len(self.user_ids),
        )

    def evaluate_vectors(self, queries: FloatArray, keys: FloatArray) -> Accuracy:
        """Return the accuracy of ranking the items that have an interaction by `queries` · `keys`."""
        has_interactions = self.dataset.items.counts.total > 0
        return self._evaluate_ranking(Ranking(queries, keys, has_interactions, self.dataset.users.interactions))

    def evaluate_embedder(self, embedder: Embedder) -> Accuracy:
        """Return the accuracy of ranking the items that `embedder` knows."""
        users = self.dataset.users
        embeddings = embedder.embed_items(self.dataset.items)
        queries, _ = embedder.embed_users(users, embeddings)
        return self._evaluate_ranking(Ranking(queries, embeddings.keys, embeddings.is_known, users.interactions))

    def evaluate_warehouse(self, warehouse_uri: str) -> Accuracy:
        """Return the accuracy of the recommendations table in `warehouse_uri`, which must hold a single run."""
        rows = Warehouse.from_uri(warehouse_uri).open_dataset(RECOMMENDATIONS).to_table().to_pandas()
        rows = rows[(rows["rank"] <= REPORT_K) & rows.user_id.isin(self.user_ids)]
        user_indices = self.user_ids.get_indexer(rows.user_id)
        recommendations = np.full((len(self.user_ids), REPORT_K), MISSING_INDEX)
        recommendations[user_indices, rows["rank"] - 1] = self.item_ids.get_indexer(rows.item_id)
        return Accuracy.from_recommendations(recommendations, self.ground_truth)

    def _evaluate_ranking(self, ranking: Ranking) -> Accuracy:
        return Accuracy.from_recommendations(ranking.get_top_k(REPORT_K), self.ground_truth)
