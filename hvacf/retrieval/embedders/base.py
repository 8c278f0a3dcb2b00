"""The serving interface of every model: a query for each user and a key for each item, scored by dot product."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import numpy as np
import pyarrow as pa

from hvacf.data.arrays import ArrayDict, BoolArray, FloatArray
from hvacf.data.dataset import ItemFeatures, UserFeatures

MAX_WEIGHT = 1e15  # its square is finite in float32; a norm that overflows would normalize a vector to zero


@dataclass(frozen=True)
class ItemEmbeddings:
    """The vectors of a set of items, with a row for each."""

    keys: FloatArray
    queries: FloatArray  # query·key ranks other items by their similarity to this one
    is_known: BoolArray  # False where nothing that the model learned applies; such an item is never ranked
    cached_arrays: ArrayDict = field(default_factory=dict)  # for `embed_users`; a serving index stores them by name


@dataclass(frozen=True)
class Embedder(ABC):
    """A trained model's `arrays` and `tables`, which are saved under their names, and the code that applies them."""

    kind: ClassVar[str]  # identifies the class in a saved model
    uses_images: ClassVar[bool] = False  # whether `embed_items` reads image features
    per_user_arrays: ClassVar[tuple[str, ...]] = ()  # the arrays that have a row for each id in tables["users"]
    arrays: ArrayDict
    tables: dict[str, pa.Table]

    @abstractmethod
    def embed_items(self, items: ItemFeatures) -> ItemEmbeddings:
        """Return the keys and queries of `items`."""

    @abstractmethod
    def embed_users(self, users: UserFeatures, embeddings: ItemEmbeddings) -> tuple[FloatArray, BoolArray]:
        """Return the query of each of `users` against `embeddings`, and whether the model can serve that user."""

    def embed_users_for_similarity(
        self, users: UserFeatures, embeddings: ItemEmbeddings
    ) -> tuple[FloatArray, BoolArray]:
        """Return the same as `embed_users`, for comparing `users`: queries differ even if recommendations do not."""
        return self.embed_users(users, embeddings)

    def compute_copurchase_queries(self, queries: FloatArray, embeddings: ItemEmbeddings) -> FloatArray:
        """Return item `queries` of `embeddings` without any part that measures only similarity of content."""
        return queries

    def replace_arrays(self, replacements: ArrayDict) -> Self:
        """Return a copy in which `replacements` override the arrays of the same names."""
        return replace(self, arrays=self.arrays | replacements)

    def is_finite(self) -> bool:
        """Return whether every weight is finite, with a magnitude below MAX_WEIGHT."""
        return all(np.abs(array).max(initial=0) < MAX_WEIGHT for array in self.arrays.values())
