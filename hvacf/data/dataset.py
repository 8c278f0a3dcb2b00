"""Users, items and interactions at one cutoff time, as arrays. This is the only input of a model."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import pyarrow as pa

from hvacf.data.arrays import BoolArray, FloatArray, IndexArray
from hvacf.data.interactions import GuestPurchases, InteractionCounts, InteractionMatrix
from hvacf.distributed import LOCAL_COMMUNICATOR, Communicator

ATTRIBUTES_TYPE = pa.map_(pa.string(), pa.string())


@dataclass(frozen=True)
class ImageFeatures:
    """The image feature vectors of some items."""

    encoder_name: str  # features of different encoders are not comparable
    features: FloatArray  # (images, dimension)
    row_indices: IndexArray  # each item's row of `features`, or MISSING_INDEX


@dataclass(frozen=True)
class ItemFeatures:
    """The items that a model ranks, sorted by id. Under `data.product_column`, each is a group of variants."""

    ids: pa.Array
    attributes: pa.MapArray
    images: ImageFeatures | None
    counts: InteractionCounts  # of the users' interactions, from which an item's id vector is learned
    guest_counts: InteractionCounts | None = None

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def popularity(self) -> InteractionCounts:
        """The counts that trends and best sellers are computed from: those of users and of guests."""
        return self.counts + self.guest_counts if self.guest_counts else self.counts


@dataclass(frozen=True)
class UserFeatures:
    """Users with their attributes and interactions."""

    ids: pa.Array
    attributes: pa.MapArray
    interactions: InteractionMatrix
    returns: InteractionMatrix | None = None  # the items that a user returned and kept no variant of
    # Set if items have variants: the kept purchases by variant, each with the age of the most recent one.
    variants: InteractionMatrix | None = None

    def __len__(self) -> int:
        return len(self.ids)

    def take_users(self, user_indices: IndexArray) -> Self:
        """Return the users at `user_indices`, in that order."""
        return type(self)(
            self.ids.take(user_indices),
            self.attributes.take(user_indices),
            self.interactions.take_users(user_indices),
            self.returns and self.returns.take_users(user_indices),
            self.variants and self.variants.take_users(user_indices),
        )

    def get_excluded_items(self, allow_repeats: bool) -> InteractionMatrix:
        """Return the items never to recommend to each user: returns, and also purchases unless `allow_repeats`."""
        returns = self.returns or InteractionMatrix.create_empty(len(self))
        return returns if allow_repeats else self.interactions + returns


@dataclass(frozen=True)
class Dataset:
    """In distributed training, every worker has all users and all counts, but only its own shard's interactions."""

    users: UserFeatures
    items: ItemFeatures
    guest_purchases: GuestPurchases | None = None  # all of them, on every worker

    def replace_guest_purchases(self, guest_purchases: GuestPurchases) -> Self:
        """Return the dataset with `guest_purchases`, and with their counts in its items."""
        items = replace(self.items, guest_counts=guest_purchases.count_by_day(len(self.items)))
        return type(self)(self.users, items, guest_purchases)

    def filter_items(self, item_mask: BoolArray) -> Self:
        """Return the dataset restricted to the items where `item_mask` is True, with item indices renumbered from 0."""
        images = self.items.images
        items = ItemFeatures(
            self.items.ids.filter(item_mask),
            self.items.attributes.filter(item_mask),
            images and replace(images, row_indices=images.row_indices[item_mask]),
            InteractionCounts(self.items.counts.daily[item_mask]),
        )
        interactions = self.users.interactions
        interactions = interactions.filter_interactions(item_mask[interactions.item_indices])
        new_indices = item_mask.cumsum() - 1
        interactions = replace(interactions, item_indices=new_indices[interactions.item_indices])
        dataset = type(self)(replace(self.users, interactions=interactions), items)
        if not self.guest_purchases:
            return dataset
        guests = self.guest_purchases.filter_entries(item_mask[self.guest_purchases.item_indices])
        return dataset.replace_guest_purchases(replace(guests, item_indices=new_indices[guests.item_indices]))

    def shift_cutoff(
        self, interaction_mask: BoolArray, days: float, communicator: Communicator = LOCAL_COMMUNICATOR
    ) -> Self:
        """Return the dataset at a cutoff `days` earlier, with only the interactions where `interaction_mask` is True.

        The counts are recomputed over all workers of `communicator`. Guest purchases before that cutoff are kept.
        """
        interactions = self.users.interactions.filter_interactions(interaction_mask)
        interactions = replace(interactions, age_days=interactions.age_days - days)
        counts = InteractionCounts.from_interactions(interactions, len(self.items), communicator)
        dataset = type(self)(replace(self.users, interactions=interactions), replace(self.items, counts=counts))
        if not self.guest_purchases:
            return dataset
        guests = self.guest_purchases.filter_entries(self.guest_purchases.age_days > days)
        return dataset.replace_guest_purchases(replace(guests, age_days=guests.age_days - days))


@dataclass(frozen=True)
class Triplets:
    """A dataset, with a sampled negative and a validation flag for each interaction."""

    dataset: Dataset
    negatives: IndexArray
    is_validation: BoolArray
