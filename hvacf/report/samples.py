"""The report's sample recommendations: for a few users, and for the most frequent user tags."""

from base64 import b64encode
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pyarrow.compute as pc

from hvacf.data.arrays import find_sorted_index
from hvacf.retrieval.embedders.tagged import TaggedEmbedder
from hvacf.serving.published_run import PublishedRun
from hvacf.serving.search.engine import SearchEngine
from hvacf.serving.search.request import SearchRequest
from hvacf.warehouse.image_features import read_thumbnails
from hvacf.warehouse.tables import RECOMMENDATIONS

SAMPLE_USER_COUNT = 6
USER_TAG_COUNT = 8
ITEMS_PER_ROW = 6
CANDIDATE_USER_COUNT = 500
SUFFICIENT_HISTORY_LENGTH = 4  # a longer history does not make a user more likely to be sampled


class ItemCard(NamedTuple):
    """The title and thumbnail of an item."""

    title: str
    image_uri: str | None  # a data: URI


class UserSample(NamedTuple):
    """A user's latest purchases and top recommendations."""

    label: str
    source: str  # "model" or "trending"
    purchased_ids: list[str]  # newest first
    recommended_ids: list[str]


@dataclass(frozen=True)
class RecommendationSamples:
    """The sample lists of a run, with a card for each item in them."""

    users: list[UserSample]
    item_ids_by_user_tag: dict[str, list[str]]
    cards: dict[str, ItemCard]  # by item id

    @classmethod
    def from_run(cls, run: PublishedRun, show_ids: bool) -> Self:
        """Return the samples of `run`. Users are labelled with their ids if `show_ids`, and otherwise with numbers."""
        users = _sample_users(run, show_ids)
        item_ids_by_user_tag = _recommend_for_user_tags(run)
        item_ids = {item_id for tag_item_ids in item_ids_by_user_tag.values() for item_id in tag_item_ids}
        for user in users:
            item_ids.update(user.purchased_ids, user.recommended_ids)
        return cls(users, item_ids_by_user_tag, _create_cards(run, sorted(item_ids)))


def _sample_users(run: PublishedRun, show_ids: bool) -> list[UserSample]:
    """Select users by the length of their history, never by their recommendations."""
    recommendations = run.warehouse.open_dataset(RECOMMENDATIONS, run.record.run_date)
    candidate_ids = recommendations.head(CANDIDATE_USER_COUNT, ["user_id"], pc.field("rank") == 1)["user_id"]
    candidates = run.read_users(candidate_ids.combine_chunks().sort())
    shuffled_indices = np.random.default_rng(0).permutation(len(candidates))
    history_lengths = candidates.interactions.lengths[shuffled_indices].clip(max=SUFFICIENT_HISTORY_LENGTH)
    longest_first = shuffled_indices[np.argsort(-history_lengths, kind="stable")]
    users = candidates.take_users(longest_first[:SAMPLE_USER_COUNT])

    is_shown = pc.field("user_id").isin(users.ids) & (pc.field("rank") <= ITEMS_PER_ROW)
    top_rows = recommendations.to_table(filter=is_shown).sort_by("rank")
    samples = []
    for user_index, user_id in enumerate(users.ids.to_pylist()):
        user = users.take_users(np.array([user_index]))
        history = user.interactions
        latest_products = history.item_indices[np.argsort(history.age_days)[:ITEMS_PER_ROW]]
        purchased_items = run.find_purchased_items(user)
        purchased_ids = [run.serving_index.item_ids[purchased_items[product]].as_py() for product in latest_products]
        user_rows = top_rows.filter(pc.field("user_id") == user_id)
        sample = UserSample(
            label=user_id if show_ids else f"Customer {user_index + 1}",
            source=user_rows["source"][0].as_py(),
            purchased_ids=purchased_ids,
            recommended_ids=user_rows["item_id"].to_pylist(),
        )
        samples.append(sample)
    return samples


def _recommend_for_user_tags(run: PublishedRun) -> dict[str, list[str]]:
    """Return, for each of the most frequent user tags, the top item ids of a new user with only that tag."""
    if not isinstance(run.model.embedder, TaggedEmbedder):
        return {}
    engine = SearchEngine(run)
    item_ids_by_tag = {}
    for tag in engine.resolver.list_tags("user")[:USER_TAG_COUNT].to_pylist():
        answers = engine.run_search(SearchRequest.from_text(f"user-tag:{tag}", k=ITEMS_PER_ROW))
        item_ids_by_tag[tag] = [answer.id for answer in answers]
    return item_ids_by_tag


def _create_cards(run: PublishedRun, item_ids: list[str]) -> dict[str, ItemCard]:
    thumbnails = read_thumbnails(run.warehouse, run.record.run_date, item_ids)
    image_uris = {item_id: f"data:image/jpeg;base64,{b64encode(jpeg).decode()}" for item_id, jpeg in thumbnails.items()}
    cards = {}
    for item_id in item_ids:
        title = run.titles[find_sorted_index(item_id, run.serving_index.item_ids)].as_py()
        cards[item_id] = ItemCard(title or item_id, image_uris.get(item_id))
    return cards
