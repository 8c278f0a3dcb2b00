"""Search: the query is the mean vector of the `like` references minus that of the `unlike` references."""

from dataclasses import replace
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hvacf.data.arrays import MISSING_INDEX, BoolArray, FloatArray, find_indices, find_sorted_index
from hvacf.data.dataset import UserFeatures
from hvacf.data.interactions import InteractionMatrix
from hvacf.errors import HvacfError
from hvacf.serving.published_run import PublishedRun
from hvacf.serving.search.candidates import CandidateSet, select_top_k
from hvacf.serving.search.filters import AttributeFilter
from hvacf.serving.search.references import ReferenceResolver, ResolvedReference, convert_tags_to_attributes
from hvacf.serving.search.request import Reference, SearchRequest, Tag
from hvacf.serving.search.user_index import USER_BATCH_SIZE, UserIndex


class Answer(NamedTuple):
    """One search result: an item, a user or a tag."""

    id: str
    score: float  # comparable within one search only
    title: str | None


class SearchEngine:
    """Searches the items, users and tags of `run`. The first search of each target builds and caches its candidates."""

    def __init__(self, run: PublishedRun) -> None:
        self.run = run
        self.resolver = ReferenceResolver(run)
        self._get_candidates = cache(self._build_candidates)
        self._get_tag_importances = cache(self._compute_tag_importances)

    def run_search(self, request: SearchRequest) -> list[Answer]:
        """Return the results of `request`, highest score first. Without references, tags rank by importance."""
        target = request.among
        positives = [self._resolve_reference(reference, request.goes_with) for reference in request.like]
        negatives = [self._resolve_reference(reference, request.goes_with) for reference in request.unlike]
        candidates = self._get_candidates(target)
        candidate_mask = candidates.attribute_filter.compute_mask(request.only, request.without)
        if positives or negatives:
            query = self._compute_mean_query(positives, target) - self._compute_mean_query(negatives, target)
            candidate_mask &= ~self._find_excluded_candidates(request, positives + negatives)
            indices, scores = candidates.find_top_k(query, candidate_mask, request.k)
        else:
            importances = self._get_tag_importances(target)[candidate_mask]
            indices, scores = select_top_k(np.flatnonzero(candidate_mask), importances, request.k)

        if target == "items":
            titles = self.run.titles.take(self.run.serving_index.eligible_items[indices])
        else:
            titles = pa.nulls(len(indices))
        rows = zip(candidates.ids.take(indices).to_pylist(), scores.tolist(), titles.to_pylist(), strict=True)
        return [Answer(*row) for row in rows]

    def _resolve_reference(self, reference: Reference, goes_with: bool) -> ResolvedReference:
        resolved = self.resolver.resolve_reference(reference)
        if not goes_with or resolved.item_key is None:
            return resolved
        query = self.run.model.embedder.compute_copurchase_queries(resolved.query, self.run.serving_index.embeddings)
        return replace(resolved, query=query, similarity_query=query)

    def _compute_mean_query(self, references: list[ResolvedReference], target: str) -> FloatArray:
        if not references:
            return np.zeros(self._get_candidates(target).keys.shape[1])
        return np.mean([self._compute_query(reference, target) for reference in references], axis=0)

    def _compute_query(self, reference: ResolvedReference, target: str) -> FloatArray:
        user_index = self._get_candidates(target).user_index
        if user_index is None:
            return reference.query if target == "items" else reference.similarity_query
        if reference.item_key is None:
            return user_index.compute_user_query(reference.similarity_query)
        return user_index.compute_item_query(reference.item_key)

    def _find_excluded_candidates(self, request: SearchRequest, resolved: list[ResolvedReference]) -> BoolArray:
        """Return a mask of the candidates that `request` references, or that have an interaction with a reference."""
        target = request.among
        candidates = self._get_candidates(target)
        product_mask = np.zeros(self.run.serving_index.product_count, bool)
        for reference in resolved:
            if target == "items" or reference.item_key is not None:
                product_mask[list(reference.excluded_products)] = True
        if target == "items":
            return product_mask[candidates.key_indices]

        target_kind = target.removesuffix("s")
        names = [reference.name for reference in request.like + request.unlike if reference.kind == target_kind]
        if target == "users":
            exclusions = self._excluded_items_by_user
            is_excluded = candidates.key_indices == MISSING_INDEX
            is_excluded[exclusions.user_indices[product_mask[exclusions.item_indices]]] = True
            is_excluded[[find_sorted_index(user_id, candidates.ids) for user_id in names]] = True
            return is_excluded
        tags = pa.array([str(Tag.from_text(name)) for name in names], pa.string())
        return find_indices(candidates.ids, tags) != MISSING_INDEX

    @cached_property
    def _excluded_items_by_user(self) -> InteractionMatrix:
        return self.run.all_users.get_excluded_items(self.run.serving_index.allow_repeats)

    def _build_candidates(self, target: str) -> CandidateSet:
        match target:
            case "items":
                return self._build_item_candidates()
            case "users":
                return self._build_user_candidates()
            case _:
                return self._build_tag_candidates(side=target.removesuffix("-tags"))

    def _build_item_candidates(self) -> CandidateSet:
        index = self.run.serving_index
        attribute_filter = AttributeFilter(self.run.catalogue.attributes.take(index.eligible_items))
        item_ids = index.item_ids.take(index.eligible_items)
        return CandidateSet(item_ids, attribute_filter, index.embeddings.keys, index.eligible_products)

    def _build_user_candidates(self) -> CandidateSet:
        users = self.run.all_users
        user_embeddings, is_known = self._embed_known_users(users)
        user_index = UserIndex.from_embeddings(user_embeddings, self.run.serving_index.embeddings)
        key_indices = np.where(is_known, is_known.cumsum() - 1, MISSING_INDEX)
        return CandidateSet(users.ids, AttributeFilter(users.attributes), user_index.keys, key_indices, user_index)

    def _build_tag_candidates(self, side: str) -> CandidateSet:
        tags = self.resolver.list_tags(side)
        if not len(tags):
            raise HvacfError(f"the model has no {side} tags: train it with a --{side}s file that has attribute columns")
        attributes = convert_tags_to_attributes(tags.to_pylist())
        if side == "item":
            keys = self.resolver.embed_cold_items(attributes).keys
            user_index = None
        else:
            keys = self._compute_user_tag_keys()
            user_index = self._get_candidates("users").user_index
        return CandidateSet(tags, AttributeFilter(attributes), keys, np.arange(len(tags)), user_index)

    def _compute_user_tag_keys(self) -> FloatArray:
        """Return the mean key of the users with each tag, which is near zero for a tag unrelated to preferences."""
        users = self._get_candidates("users")
        vocabulary = self.resolver.require_tagged_embedder("user tags").get_vocabulary("user")
        token_weights = vocabulary.compute_weights(self.run.all_users.attributes)[users.key_indices != MISSING_INDEX]
        membership = token_weights[:, vocabulary.get_tag_indices()].T.sign()  # (tags, known users)
        return membership @ users.keys / membership.sum(axis=1).clip(min=1)[:, None]

    def _embed_known_users(self, users: UserFeatures) -> tuple[FloatArray, BoolArray]:
        """Return the similarity embeddings of the `users` that the model knows, and a mask of those users.

        Works in batches, because embedding takes several times the memory of its result.
        """
        embedder = self.run.model.embedder
        item_embeddings = self.run.serving_index.embeddings
        embeddings = np.empty((len(users), item_embeddings.keys.shape[1]), np.float32)
        is_known = np.empty(len(users), bool)
        known_count = 0
        for user_indices in np.array_split(np.arange(len(users)), len(users) // USER_BATCH_SIZE + 1):
            batch = users.take_users(user_indices)
            batch_embeddings, is_known_in_batch = embedder.embed_users_for_similarity(batch, item_embeddings)
            is_known[user_indices] = is_known_in_batch
            known_embeddings = batch_embeddings[is_known_in_batch]
            embeddings[known_count : known_count + len(known_embeddings)] = known_embeddings
            known_count += len(known_embeddings)
        return embeddings[:known_count], is_known

    def _compute_tag_importances(self, target: str) -> FloatArray:
        """Return for each tag the root mean square, over all items or users, of the norm that it adds to a vector."""
        side = target.removesuffix("-tags")
        embedder = self.resolver.require_tagged_embedder("tags")
        vocabulary = embedder.get_vocabulary(side)
        attributes = self.run.catalogue.attributes if side == "item" else self.run.all_users.attributes
        rms_weights = np.sqrt(vocabulary.compute_weights(attributes).power(2).mean(axis=0))
        token_norms = np.linalg.norm(embedder.get_token_vectors(side), axis=1)
        return (rms_weights * token_norms)[vocabulary.get_tag_indices()]
