"""`hvacf.load`: the Python API of the live model."""

import os
from collections.abc import Callable, Iterable
from datetime import date
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from hvacf.data.arrays import MISSING_INDEX
from hvacf.errors import HvacfError
from hvacf.serving.published_run import PublishedRun
from hvacf.serving.recommender import Recommender
from hvacf.serving.search.engine import Answer, SearchEngine
from hvacf.serving.search.explain import Explanation, explain_score
from hvacf.serving.search.request import SearchRequest, StringOrStrings
from hvacf.serving.serving_index import get_index_directory
from hvacf.warehouse.damage import DamagedFileError


class Recommendation(NamedTuple):
    """One entry of a ranked list."""

    item_id: str
    score: float
    source: str  # "model" or "trending"


class _LoadedRun(NamedTuple):
    """A run, and the objects that cache its model and its users."""

    run: PublishedRun
    search_engine: SearchEngine
    recommender: Recommender
    purged_versions: dict[str, int]  # of the warehouse, from before anything was cached

    @classmethod
    def from_run(cls, run: PublishedRun) -> Self:
        """Return `run`, which has cached nothing yet, with its model and serving index loaded."""
        purged_versions = run.warehouse.get_purged_versions()
        return cls(run, SearchEngine(run), Recommender(run.model.embedder, run.serving_index), purged_versions)

    def is_stale(self) -> bool:
        """Return whether the warehouse has been purged since the run was loaded. This reads one small file."""
        return self.run.warehouse.get_purged_versions() != self.purged_versions

    def reload_run(self) -> Self:
        """Return the same run with empty caches, or the live run if the warehouse no longer retains this one."""
        warehouse = self.run.warehouse
        if get_index_directory(warehouse, self.run.record.serving_index_name).exists():
            return self.from_run(PublishedRun(warehouse, self.run.record))
        return self.from_run(PublishedRun.load_live(str(warehouse.root)))


class LiveModel:
    """Ranks with the model, interactions, stock and rules of one published `run`.

    After `hvacf forget`, the next call reloads the run, so nothing of an erased user is served from memory.
    """

    def __init__(self, run: PublishedRun) -> None:
        self._loaded_run = _LoadedRun.from_run(run)

    @property
    def version(self) -> str:
        """The version of the run's model."""
        return self._loaded_run.run.record.model_version

    @property
    def run_date(self) -> date:
        """The date of the run."""
        return self._loaded_run.run.record.run_date

    def recommend(self, user_id: str, k: int = 10) -> list[Recommendation]:
        """Return the top `k` items for `user_id`. A user that the model does not know gets trending items."""
        return self.recommend_many([user_id], k)[user_id]

    def recommend_many(self, user_ids: Iterable[str], k: int = 10) -> dict[str, list[Recommendation]]:
        """Return the top `k` items for each of `user_ids`.

        This scans the events once, so it is much faster than a call of `recommend` for each user.
        """
        unique_ids = _to_id_array(user_ids).unique()
        recommendations = self._run_query(
            lambda loaded: _group_by_id(loaded.recommender.recommend_items(loaded.run.read_users(unique_ids), k))
        )
        return {user_id: recommendations[user_id] for user_id in unique_ids.to_pylist()}

    def similar_items(self, item_id: str, k: int = 10) -> list[Recommendation]:
        """Return the `k` items most similar to `item_id`, which is an item's or a product's id.

        Raises HvacfError if the model does not know that item.
        """
        _to_id_array([item_id])  # checks the type
        return self._run_query(lambda loaded: _find_similar_items(loaded, item_id, k))

    def ask(
        self,
        like: StringOrStrings = (),
        unlike: StringOrStrings = (),
        *,
        among: str = "items",
        only: StringOrStrings = (),
        without: StringOrStrings = (),
        k: int = 10,
        goes_with: bool = False,
    ) -> list[Answer]:
        """Return the `k` items, users or tags, according to `among`, most similar to `like` and least to `unlike`.

        `like` and `unlike` are KIND:NAME references, and `only` and `without` are COLUMN=VALUE filters, as in
        `ask("item:0007", without="category=dresses")`. With `goes_with`, items rank by co-purchase, not by similarity.
        """
        request = SearchRequest.from_text(like, unlike, among, only, without, k, goes_with)
        return self._run_query(lambda loaded: loaded.search_engine.run_search(request))

    def explain(self, user_id: str, item_id: str) -> Explanation:
        """Return the score of `item_id` for `user_id`, decomposed into terms such as purchases and tags."""
        return self._run_query(lambda loaded: explain_score(loaded.search_engine.resolver, user_id, item_id))

    def _run_query[T](self, query: Callable[[_LoadedRun], T]) -> T:
        """Return the result of `query` on the run, which is reloaded first if the warehouse has been purged."""
        loaded_run = self._loaded_run
        if loaded_run.is_stale():
            loaded_run = loaded_run.reload_run()
            self._loaded_run = loaded_run
        try:
            return query(loaded_run)
        except (FileNotFoundError, DamagedFileError) as error:
            if loaded_run.is_stale():  # a purge deleted the file during the query
                return self._run_query(query)
            raise HvacfError(f"cannot read the run of {self.run_date}, so call hvacf.load again: {error}") from error


def load(warehouse: str | os.PathLike[str]) -> LiveModel:
    """Return the live model of the warehouse at the path or URI `warehouse`. Needs neither Spark nor torch."""
    return LiveModel(PublishedRun.load_live(warehouse))


def _find_similar_items(loaded_run: _LoadedRun, item_id: str, k: int) -> list[Recommendation]:
    item_indices = np.array([loaded_run.run.find_item_index(item_id)])
    batch = loaded_run.recommender.find_similar_items(item_indices[item_indices != MISSING_INDEX], k)
    if not len(batch):
        raise HvacfError(f"model {loaded_run.run.record.model_version} knows no item {item_id!r}")
    (recommendations,) = _group_by_id([batch]).values()
    return recommendations


def _to_id_array(ids: Iterable[str]) -> pa.Array:
    values = list(ids)
    if isinstance(ids, str) or not all(isinstance(value, str) for value in values):
        raise TypeError("ids are strings, and several are given as a list")
    return pa.array(values, pa.string())


def _group_by_id(batches: Iterable[pa.RecordBatch]) -> dict[str, list[Recommendation]]:
    recommendations = {}
    for batch in batches:
        for row in batch.to_pylist():
            entries = zip(row["item_ids"], row["scores"], strict=True)
            recommendations[row["id"]] = [Recommendation(item_id, score, row["source"]) for item_id, score in entries]
    return recommendations
