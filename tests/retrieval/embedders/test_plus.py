"""The decomposition of hvacf-plus's score agrees with the score, block by block."""

import numpy as np
import pytest

from hvacf.retrieval.embedders.plus import ScoreBlocks
from tests.datasets import create_dataset, fit_model

ITEM_COUNT = 20
COLD_ITEM = ITEM_COUNT - 1


@pytest.fixture(scope="module")
def dataset():
    rng = np.random.default_rng(0)
    return create_dataset(
        [rng.choice(COLD_ITEM, 4, replace=False) for _ in range(30)],
        ITEM_COUNT,
        features=rng.random((ITEM_COUNT, 8), np.float32),
        age_days=rng.random(120) * 50,
        item_attributes=[{"kind": "abc"[index % 3], "colour": "de"[index % 2]} for index in range(ITEM_COUNT)],
        user_attributes=[{"style": "fg"[index % 2]} for index in range(30)],
    )


@pytest.fixture(scope="module")
def trained_embedder(dataset):
    return fit_model(dataset, "hvacf-plus", "train.epochs=2").embedder


@pytest.mark.parametrize("item_index", [0, COLD_ITEM], ids=["trained", "cold"])
@pytest.mark.parametrize("block_name", ScoreBlocks._fields)
def test_terms_of_both_sides_sum_to_block_score(dataset, trained_embedder, block_name, item_index):
    blend = np.array([name == block_name for name in ScoreBlocks._fields], float)
    embedder = trained_embedder.replace_arrays({"blend": blend})
    embeddings = embedder.embed_items(dataset.items)
    user = dataset.users.take_users(np.array([0]))
    (query,), _ = embedder.embed_users(user, embeddings)
    key = embeddings.keys[item_index]
    item = dataset.filter_items(np.arange(ITEM_COUNT) == item_index).items

    expected_score = pytest.approx(query @ key, abs=1e-5)
    assert query.any()
    assert sum(embedder.decompose_query(user, embeddings).values()) @ key == expected_score
    assert sum(embedder.decompose_key(item, item_index, embeddings).values()) @ query == expected_score
