import numpy as np
import pytest

from hvacf.data.interactions import GuestPurchases
from tests.datasets import create_dataset, fit_model

GUEST_ITEM = 4


@pytest.fixture(scope="module")
def dataset():
    """Two guest purchases of item 0, and ten of GUEST_ITEM, which no user purchased."""
    guests = GuestPurchases(np.array([0, GUEST_ITEM, GUEST_ITEM]), np.array([30.0, 20.5, 1.0]), np.array([2, 1, 9]))
    features = np.eye(5, dtype=np.float32)
    return create_dataset([[0, 1], [1, 2], [2, 3]], 5, features).replace_guest_purchases(guests)


@pytest.mark.parametrize("model_name", ["rand", "bprmf", "hrec", "hvacf", "lightfm", "hvacf-plus"])
def test_item_of_guests_only_has_no_id_vector(dataset, model_name):
    embedder = fit_model(dataset, model_name, "train.epochs=1").embedder
    assert embedder.tables["items"]["id"].to_pylist() == dataset.items.ids[:GUEST_ITEM].to_pylist()


@pytest.mark.parametrize("model_name", ["trending", "best-sellers", "hvacf-plus"])
def test_guests_count_toward_popularity(dataset, model_name):
    embeddings = fit_model(dataset, model_name, "train.epochs=1").embedder.embed_items(dataset.items)
    assert embeddings.is_known[GUEST_ITEM]
    assert embeddings.keys[:, -1].argmax() == GUEST_ITEM


def test_earlier_cutoff_omits_later_guest_purchases(dataset):
    shifted = dataset.shift_cutoff(np.zeros(6, bool), days=10)
    assert shifted.items.popularity.total.tolist() == [2, 0, 0, 0, 1]
    assert shifted.items.popularity.daily[GUEST_ITEM, 10] == 1


def test_filtered_dataset_renumbers_guest_purchases(dataset):
    assert dataset.filter_items(np.arange(5) > 1).items.popularity.total.tolist() == [2, 1, 10]
