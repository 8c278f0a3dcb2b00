"""Embedders that learn from tags and title words, so they can embed an unknown id and decompose a score."""

from abc import abstractmethod

import pyarrow as pa

from hvacf.data.arrays import FloatArray
from hvacf.data.columns import NON_FEATURE_COLUMNS
from hvacf.data.dataset import Dataset, ItemFeatures, UserFeatures
from hvacf.retrieval.embedders.base import Embedder, ItemEmbeddings
from hvacf.retrieval.embedders.vocabulary import Vocabulary

MIN_ITEMS_PER_TOKEN = 2
MIN_USERS_PER_TOKEN = 10

ScoreTerms = dict[tuple[str, str], FloatArray]  # vectors that sum to a query or a key, by (kind, name)


class TaggedEmbedder(Embedder):
    """An embedder with a vocabulary and token vectors for each `side`, which is `item` or `user`."""

    def get_vocabulary(self, side: str) -> Vocabulary:
        """Return the vocabulary of `side`."""
        return Vocabulary(self.tables[f"{side}_tokens"], self.tables[f"{side}_buckets"])

    def get_token_vectors(self, side: str) -> FloatArray:
        """Return a learned vector for each token in the vocabulary of `side`."""
        return self.arrays[f"{side}_token_vectors"]

    def compute_token_terms(self, side: str, attributes: pa.MapArray, token_vectors: FloatArray) -> ScoreTerms:
        """Return, for each token in the `attributes` of one row of `side`, its weight times its `token_vectors` row."""
        vocabulary = self.get_vocabulary(side)
        weights = vocabulary.compute_weights(attributes)
        tokens = vocabulary.tokens["token"].take(weights.indices).to_pylist()
        terms = {}
        for token, token_index, weight in zip(tokens, weights.indices, weights.data, strict=True):
            kind = "tag" if "=" in token else "word"
            terms[kind, token] = weight * token_vectors[token_index]
        return terms

    @abstractmethod
    def decompose_query(self, user: UserFeatures, embeddings: ItemEmbeddings) -> ScoreTerms:
        """Return the terms of one `user`'s query. A purchase is named by its item's index in `embeddings`."""

    @abstractmethod
    def decompose_key(self, item: ItemFeatures, item_index: int, embeddings: ItemEmbeddings) -> ScoreTerms:
        """Return the terms of the key of one `item`, which is row `item_index` of `embeddings`."""


def fit_vocabularies(dataset: Dataset, ignored_columns: list[str]) -> dict[str, Vocabulary]:
    """Return the `item` and `user` vocabularies of `dataset`, without `ignored_columns`."""
    excluded_columns = [*NON_FEATURE_COLUMNS, *ignored_columns]
    return {
        "item": Vocabulary.fit(dataset.items.attributes, MIN_ITEMS_PER_TOKEN, excluded_columns),
        "user": Vocabulary.fit(dataset.users.attributes, MIN_USERS_PER_TOKEN, excluded_columns),
    }


def serialize_vocabularies(vocabularies: dict[str, Vocabulary]) -> dict[str, pa.Table]:
    """Return the tables of `vocabularies`, under the names that `TaggedEmbedder.get_vocabulary` reads."""
    tables = {}
    for side, vocabulary in vocabularies.items():
        tables[f"{side}_tokens"] = vocabulary.tokens
        tables[f"{side}_buckets"] = vocabulary.buckets
    return tables
