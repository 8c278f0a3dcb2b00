"""Decomposition of a user's score for an item into the model's terms, from the user's side and from the item's."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from hvacf.data.arrays import FloatArray
from hvacf.data.dataset import ItemFeatures
from hvacf.data.interactions import InteractionCounts
from hvacf.retrieval.embedders.tagged import ScoreTerms, TaggedEmbedder
from hvacf.serving.published_run import PublishedRun
from hvacf.serving.search.references import ReferenceResolver
from hvacf.serving.search.request import Reference

MIN_TERM_MAGNITUDE = 1e-5


class Term(NamedTuple):
    """One contribution to a score."""

    kind: str  # such as "purchase", "tag" or "word"
    name: str
    amount: float
    title: str | None = None


@dataclass(frozen=True)
class Explanation:
    """A score and its terms, largest first. If the model is additive, `customer` and `item` each sum to `score`."""

    score: float
    customer: list[Term]
    item: list[Term]
    alike: list[Term]  # the similarity of each purchase to the item, if `customer` has no purchase terms

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON object of `hvacf explain --format json`."""
        return {
            "score": self.score,
            "customer": [term._asdict() for term in self.customer],
            "item": [term._asdict() for term in self.item],
            "alike": [term._asdict() for term in self.alike],
        }


def explain_score(resolver: ReferenceResolver, user_id: str, item_id: str) -> Explanation:
    """Return the explanation of the score of `item_id` for `user_id`, in the run of `resolver`."""
    run = resolver.run
    product_index = resolver.find_product_index(item_id)
    user = resolver.find_user(user_id)
    embedder = run.model.embedder
    embeddings = run.serving_index.embeddings
    user_query = resolver.resolve_reference(Reference("user", user_id)).query
    item_key = embeddings.keys[product_index]

    query_terms: ScoreTerms = {}
    key_terms: ScoreTerms = {}
    if isinstance(embedder, TaggedEmbedder):
        query_terms = embedder.decompose_query(user, embeddings)
        key_terms = embedder.decompose_key(_build_product_features(run, product_index), product_index, embeddings)
    purchase_keys: ScoreTerms = {}
    if not any(kind == "purchase" for kind, _ in query_terms):
        purchase_keys = {("purchase", str(index)): embeddings.keys[index] for index in user.interactions.item_indices}
    purchased_items = run.find_purchased_items(user)
    return Explanation(
        score=float(user_query @ item_key),
        customer=_evaluate_terms(run, query_terms, item_key, purchased_items),
        item=_evaluate_terms(run, key_terms, user_query, purchased_items),
        alike=_evaluate_terms(run, purchase_keys, embeddings.queries[product_index], purchased_items),
    )


def _build_product_features(run: PublishedRun, product_index: int) -> ItemFeatures:
    variants = run.catalogue.take_items(np.flatnonzero(run.serving_index.product_indices == product_index))
    return variants.build_item_features(pa.array([variants.product_ids[0]]), InteractionCounts.create_empty(1), None)


def _evaluate_terms(
    run: PublishedRun, term_vectors: ScoreTerms, other_vector: FloatArray, purchased_items: dict[int, int]
) -> list[Term]:
    """Return the dot product of each of `term_vectors` with `other_vector`, largest first, unless it is negligible.

    A purchase is named after its product's item in `purchased_items`.
    """
    terms = []
    for (kind, name), vector in term_vectors.items():
        term = Term(kind, name, float(vector @ other_vector))
        if kind == "purchase":  # named by its product index
            item_index = purchased_items[int(name)]
            item_id = run.serving_index.item_ids[item_index].as_py()
            term = term._replace(name=item_id, title=run.titles[item_index].as_py())
        if abs(term.amount) > MIN_TERM_MAGNITUDE:
            terms.append(term)
    return sorted(terms, key=lambda term: -term.amount)
