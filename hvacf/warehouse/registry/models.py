"""Saved models, each an artifact in the warehouse's `models/<date>-<name>-<hash>/`."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from typing import Any, Self

import pyarrow as pa

from hvacf.data.arrays import MISSING_INDEX, BoolArray, find_indices
from hvacf.retrieval.embedders import EMBEDDER_CLASSES
from hvacf.retrieval.embedders.base import Embedder
from hvacf.retrieval.embedders.tagged import TaggedEmbedder
from hvacf.retrieval.embedders.vocabulary import Vocabulary
from hvacf.storage import Location
from hvacf.warehouse.registry.artifact import Artifact, read_manifest
from hvacf.warehouse.warehouse import Warehouse

MODELS_DIRECTORY_NAME = "models"


def get_model_directory(warehouse: Warehouse, version: str) -> Location:
    """Return the directory of the model `version`."""
    return warehouse.root / MODELS_DIRECTORY_NAME / version


@dataclass(frozen=True)
class SavedModel:
    """A trained model's embedder, with the metadata that serving needs."""

    embedder: Embedder
    half_life: float  # of the trending fallback, in days
    product_column: str | None
    encoder_name: str | None  # of the image features that it was trained on
    name: str  # the value of the setting `model.name`
    k_core: int = 1  # the value of `data.k_core` in its training data

    def save(self, warehouse: Warehouse, run_date: date, provenance: dict[str, Any]) -> str:
        """Save the model of `run_date` and return its version, which depends on the weights but not on `provenance`."""
        metadata: dict[str, Any] = {
            "embedder": self.embedder.kind,
            "half_life": self.half_life,
            "product_column": self.product_column,
            "encoder": self.encoder_name,
            "name": self.name,
            "run_date": str(run_date),
        }
        if self.k_core > 1:  # so that other models keep their versions
            metadata["k_core"] = self.k_core
        artifact = Artifact(self.embedder.arrays, self.embedder.tables, metadata)
        return artifact.save(warehouse.root / MODELS_DIRECTORY_NAME, f"{run_date}-{self.name}", provenance)

    @classmethod
    def load(cls, warehouse: Warehouse, version: str) -> Self:
        """Return the model `version`."""
        artifact = Artifact.load(get_model_directory(warehouse, version))
        metadata = artifact.metadata
        embedder_class = EMBEDDER_CLASSES[metadata["embedder"]]
        data_settings = metadata.get("settings", {}).get("data", {})  # format 1 has the k-core only here
        return cls(
            embedder=embedder_class(artifact.arrays, artifact.tables),
            half_life=metadata["half_life"],
            product_column=metadata["product_column"],
            encoder_name=metadata["encoder"],
            name=metadata["name"],
            k_core=metadata.get("k_core", data_settings.get("k_core", 1)),
        )


def purge_users(directory: Location, user_ids: pa.Array) -> None:
    """Remove `user_ids` and their vectors from the model in `directory`, which keeps its version."""
    per_user_arrays = EMBEDDER_CLASSES[read_manifest(directory)["embedder"]].per_user_arrays
    if not per_user_arrays:
        return
    artifact = Artifact.load(directory)
    users = artifact.tables["users"]
    is_retained = find_indices(users["id"], user_ids) == MISSING_INDEX
    arrays = artifact.arrays | {name: artifact.arrays[name][is_retained] for name in per_user_arrays}
    tables = artifact.tables | {"users": users.filter(is_retained)}
    Artifact(arrays, tables, artifact.metadata).overwrite_directory(directory)


def filter_user_tokens(directory: Location, select_tokens: Callable[[Vocabulary], BoolArray]) -> int:
    """Keep only the user tokens in the mask `select_tokens` gives for the model in `directory`; return how many go.

    The model keeps its version. Its warm starts, which hold tokens too, are deleted.
    """
    embedder_class = EMBEDDER_CLASSES[read_manifest(directory)["embedder"]]
    if not issubclass(embedder_class, TaggedEmbedder):
        return 0
    artifact = Artifact.load(directory)
    vocabulary = embedder_class(artifact.arrays, artifact.tables).get_vocabulary("user")
    is_retained = select_tokens(vocabulary)
    tokens = vocabulary.tokens.filter(is_retained)
    token_names = tokens["token"].to_pylist()
    has_token = [
        any(token.startswith(f"{column}=") for token in token_names)
        for column in vocabulary.buckets["column"].to_pylist()
    ]
    buckets = vocabulary.buckets.filter(pa.array(has_token, pa.bool_()))
    arrays = artifact.arrays | {"user_token_vectors": artifact.arrays["user_token_vectors"][is_retained]}
    tables = artifact.tables | {"user_tokens": tokens, "user_buckets": buckets}
    Artifact(arrays, tables, artifact.metadata).overwrite_directory(directory)
    return len(vocabulary) - len(tokens)
