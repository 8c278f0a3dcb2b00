"""Trained models as they are saved and served: they compute query and key vectors from arrays, without torch."""

from hvacf.retrieval.embedders.base import Embedder
from hvacf.retrieval.embedders.factors import FactorEmbedder
from hvacf.retrieval.embedders.fixed import FixedEmbedder
from hvacf.retrieval.embedders.plus import PlusEmbedder
from hvacf.retrieval.embedders.popular import PopularEmbedder

EMBEDDER_CLASSES: dict[str, type[Embedder]] = {
    embedder_class.kind: embedder_class
    for embedder_class in (PlusEmbedder, FactorEmbedder, FixedEmbedder, PopularEmbedder)
}
