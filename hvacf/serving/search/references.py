"""Resolution of a request's references to vectors."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hvacf.data.arrays import MISSING_INDEX, FloatArray, find_sorted_index
from hvacf.data.columns import TITLE
from hvacf.data.dataset import ATTRIBUTES_TYPE, ImageFeatures, ItemFeatures, UserFeatures
from hvacf.data.interactions import InteractionCounts, InteractionMatrix
from hvacf.errors import HvacfError
from hvacf.retrieval.embedders.base import ItemEmbeddings
from hvacf.retrieval.embedders.tagged import TaggedEmbedder
from hvacf.serving.published_run import PublishedRun
from hvacf.serving.search.request import Reference, Tag
from hvacf.serving.search.spelling import create_unknown_name_error

MAX_PHRASE_WORD_COUNT = 3  # of a phrase that is looked up as a tag value


@dataclass(frozen=True)
class ResolvedReference:
    """The vectors of a reference."""

    query: FloatArray  # ranks items
    similarity_query: FloatArray  # `query` without the component that all users share
    item_key: FloatArray | None  # None for a user or a user tag
    excluded_products: Sequence[int] = ()  # an item's own product, or those never to recommend to a user

    @classmethod
    def from_item(cls, embeddings: ItemEmbeddings, index: int = 0, excluded_products: Sequence[int] = ()) -> Self:
        """Return the reference for row `index` of `embeddings`, whose results omit `excluded_products`."""
        return cls(embeddings.queries[index], embeddings.queries[index], embeddings.keys[index], excluded_products)


class ReferenceResolver:
    """Looks up and embeds references with the model of `run`. An unknown one raises HvacfError.

    A `side` is "item" or "user".
    """

    def __init__(self, run: PublishedRun) -> None:
        self.run = run
        self._is_first_user_lookup = True

    def resolve_reference(self, reference: Reference) -> ResolvedReference:
        """Return the vectors of `reference`."""
        name = reference.name
        match reference.kind:
            case "item":
                product_index = self.find_product_index(name)
                return ResolvedReference.from_item(self.run.serving_index.embeddings, product_index, [product_index])
            case "user":
                return self._resolve_user(self.find_user(name))
            case "item-tag":
                attributes = convert_tags_to_attributes([self._find_tag("item", name)])
                return ResolvedReference.from_item(self.embed_cold_items(attributes))
            case "user-tag":
                attributes = convert_tags_to_attributes([self._find_tag("user", name)])
                cold_user = UserFeatures(pa.array([""]), attributes, InteractionMatrix.create_empty(1))
                return self._resolve_user(cold_user)
            case "text":
                return self._resolve_text(name)
            case _:
                return self._resolve_image(name)

    def require_tagged_embedder(self, feature_name: str) -> TaggedEmbedder:
        """Return the model's embedder. If it has no vocabulary, raise an error that it lacks `feature_name`."""
        model = self.run.model
        if not isinstance(model.embedder, TaggedEmbedder):
            raise HvacfError(f"{model.name} does not embed {feature_name}: set model.name to hvacf-plus, lightfm or fm")
        return model.embedder

    def find_product_index(self, item_id: str) -> int:
        """Return the product index of `item_id`, which is an item's or a product's id that the model must know."""
        index = self.run.serving_index
        item_index = self.run.find_item_index(item_id)
        if item_index == MISSING_INDEX:
            raise create_unknown_name_error("item", item_id, index.item_ids)
        product_index = int(index.product_indices[item_index])
        if not index.embeddings.is_known[product_index]:
            raise HvacfError(
                f"{self.run.model.name} has no embedding for item {item_id!r}; "
                "hvacf-plus embeds an unsold item from its tags, title or photo"
            )
        return product_index

    def find_user(self, user_id: str) -> UserFeatures:
        """Return the one user `user_id`. The first call scans the events for it; later calls load and reuse all."""
        if self._is_first_user_lookup:
            self._is_first_user_lookup = False
            user = self.run.read_users(pa.array([user_id]))
            if user.interactions.lengths[0]:
                return user
        all_users = self.run.all_users
        user_index = find_sorted_index(user_id, all_users.ids)
        if user_index == MISSING_INDEX:
            raise create_unknown_name_error("customer", user_id, all_users.ids)
        return all_users.take_users(np.array([user_index]))

    def embed_cold_items(self, attributes: pa.MapArray, images: ImageFeatures | None = None) -> ItemEmbeddings:
        """Return the embeddings of new items that have only `attributes` and `images`."""
        item_count = len(attributes)
        items = ItemFeatures(pa.repeat("", item_count), attributes, images, InteractionCounts.create_empty(item_count))
        return self.run.model.embedder.embed_items(items)

    def list_tags(self, side: str) -> pa.Array:
        """Return the COLUMN=VALUE tags in the vocabulary of `side`, most frequent first."""
        vocabulary = self.require_tagged_embedder(f"{side} tags").get_vocabulary(side)
        return vocabulary.tokens["token"].take(vocabulary.get_tag_indices()).combine_chunks()

    @cached_property
    def _tags_by_spelling(self) -> dict[str, dict[str, str]]:
        """For each side, its tags by exact and by lower-case spelling. Exact spellings win, then frequent tags."""
        tags_by_side = {}
        for side in ("item", "user"):
            tags = self.list_tags(side).to_pylist()
            tags_by_side[side] = {tag.lower(): tag for tag in reversed(tags)} | {tag: tag for tag in tags}
        return tags_by_side

    @cached_property
    def _item_tags_by_value(self) -> dict[str, list[str]]:
        tags_by_value: dict[str, list[str]] = {}
        for tag in self.list_tags("item").to_pylist():
            _, _, value = tag.partition("=")
            tags_by_value.setdefault(value.lower(), []).append(tag)
        return tags_by_value

    def _find_tag(self, side: str, text: str) -> str:
        """Return the tag of `side` that `text` names, ignoring case."""
        vocabulary = self.require_tagged_embedder(f"{side} tags").get_vocabulary(side)
        tag = str(Tag.from_text(text))
        tags_by_spelling = self._tags_by_spelling[side]
        if known_tag := tags_by_spelling.get(tag) or tags_by_spelling.get(tag.lower()):
            return known_tag
        # A numeric value is valid if its bucket is in the vocabulary.
        if not vocabulary.compute_weights(convert_tags_to_attributes([tag])).nnz:
            raise create_unknown_name_error(f"learned {side} tag", text, self.list_tags(side))
        return tag

    def _resolve_user(self, user: UserFeatures) -> ResolvedReference:
        model = self.run.model
        index = self.run.serving_index
        queries, is_known = model.embedder.embed_users(user, index.embeddings)
        if not is_known[0]:
            raise HvacfError(
                f"{model.name} has no embedding for customer {user.ids[0].as_py()!r}; "
                "hvacf-plus needs only one purchase or attribute"
            )
        excluded_products = user.get_excluded_items(index.allow_repeats).item_indices.tolist()
        similarity_queries, _ = model.embedder.embed_users_for_similarity(user, index.embeddings)
        return ResolvedReference(queries[0], similarity_queries[0], None, excluded_products)

    def _resolve_text(self, text: str) -> ResolvedReference:
        """Embed a cold item with `text` as its title, and with each tag whose value is a phrase of `text`."""
        vocabulary = self.require_tagged_embedder("words").get_vocabulary("item")
        words = text.lower().split()
        phrases = {
            " ".join(words[start : start + length])
            for start in range(len(words))
            for length in range(1, MAX_PHRASE_WORD_COUNT + 1)
        }
        tags = [Tag.from_text(tag) for phrase in sorted(phrases) for tag in self._item_tags_by_value.get(phrase, ())]
        embeddings = self.embed_cold_items(pa.array([[(TITLE, text), *tags]], ATTRIBUTES_TYPE))
        if not embeddings.is_known[0]:
            token_values = pc.replace_substring_regex(vocabulary.tokens["token"], "^[^=]*=", "").unique()
            raise create_unknown_name_error("title or tag with the words", text, token_values)
        return ResolvedReference.from_item(embeddings)

    def _resolve_image(self, uri: str) -> ResolvedReference:
        model = self.run.model
        if not model.encoder_name:
            raise HvacfError(f"this {model.name} model cannot embed a photo: train hvacf-plus with --images")
        from hvacf.serving.search.images import encode_query_image  # torch takes seconds to import

        weights_path = self.run.manifest["settings"]["features"]["weights"]
        images = encode_query_image(uri, model.encoder_name, weights_path)
        return ResolvedReference.from_item(self.embed_cold_items(pa.nulls(1, ATTRIBUTES_TYPE), images))


def convert_tags_to_attributes(tags: list[str]) -> pa.MapArray:
    """Return a row with one attribute for each COLUMN=VALUE of `tags`."""
    return pa.array([[tuple(tag.split("=", 1))] for tag in tags], ATTRIBUTES_TYPE)
