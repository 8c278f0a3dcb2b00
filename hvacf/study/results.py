"""The outcome of a trial, with the JSON keys under which `trials/<key>.json` stores it."""

import json
from typing import Annotated

from pydantic import Field, TypeAdapter

from hvacf.config.models import ModelSettings
from hvacf.retrieval.validation_report import StoredModel


class EmbeddingStatistics(StoredModel):
    """The norms of all users' or all items' embeddings, and the t-SNE projection of a sample of them."""

    mean_norm: float
    norm_histogram: Annotated[list[int], Field(alias="histogram")]
    tsne_coordinates: Annotated[list[list[float]], Field(alias="places")]
    interaction_counts: Annotated[list[int | float], Field(alias="purchases")]  # one per row of `tsne_coordinates`


class EmbeddingAnalysis(StoredModel):
    """The data of the paper's Figures 3 and 4."""

    users: EmbeddingStatistics
    items: EmbeddingStatistics
    bin_edges: Annotated[list[float], Field(alias="edges")]  # of both norm histograms
    norm_popularity_correlation: float | None  # over items; None if all have the same interaction count


class TrialResult(StoredModel):
    """The best validation score of a trial, the number of epochs that reached it, and the test metrics there."""

    validation_score: Annotated[float, Field(alias="validation")]
    epoch_count: Annotated[int, Field(alias="epochs")]
    auc: float
    recall: float
    ndcg: float
    embeddings: EmbeddingAnalysis | None = None
    duration_seconds: Annotated[float, Field(alias="seconds")]


class TrialFailure(StoredModel):
    """A trial whose training diverged."""

    reason: Annotated[str, Field(alias="failed")]


TrialOutcome = TrialResult | TrialFailure
_OUTCOME_ADAPTER: TypeAdapter[TrialOutcome] = TypeAdapter(TrialOutcome)


def encode_outcome(outcome: TrialOutcome, model_settings: ModelSettings) -> bytes:
    """Return `outcome` as JSON. It includes `model_settings`, which the hash in the file name does not reveal."""
    fields = outcome.model_dump(by_alias=True, exclude_defaults=True)
    return json.dumps(fields | {"model": model_settings.model_dump()}).encode()


def decode_outcome(content: bytes) -> TrialOutcome:
    """Return the outcome that `encode_outcome` wrote as `content`."""
    fields = json.loads(content)
    del fields["model"]
    return _OUTCOME_ADAPTER.validate_python(fields)
