import pyarrow as pa
import pytest

from hvacf.pipeline.ingest.merge import STORED_INDEX, split_events


def split_rows(rows):
    """Return the new and the repeated (user_id, batch_index) of `rows`, which differ in nothing else."""
    table = pa.table(
        {
            "user_id": pa.array([user_id for user_id, _ in rows], pa.string()),
            "item_id": ["a"] * len(rows),
            "timestamp": pa.array([0] * len(rows), pa.timestamp("us", "UTC")),
            "is_return": [False] * len(rows),
            "batch_index": [batch_index for _, batch_index in rows],
        }
    )
    return [[(row["user_id"], row["batch_index"]) for row in part.to_pylist()] for part in split_events(table)]


@pytest.mark.parametrize(
    ("rows", "expected_new", "expected_repeated"),
    [
        ([("u", 0)], [("u", 0)], []),
        ([("u", STORED_INDEX)], [], []),
        ([("u", 0), ("v", 0), ("u", 0)], [("u", 0), ("v", 0)], []),
        ([("u", 1), ("u", 0), ("u", 1)], [("u", 0)], [("u", 1)]),
        ([("u", 0), ("u", STORED_INDEX), ("v", 0)], [("v", 0)], [("u", 0)]),
        ([(None, 0), ("u", 0), (None, 0)], [("u", 0), (None, 0), (None, 0)], []),
        ([(None, STORED_INDEX)] * 2 + [(None, 0)] * 3, [(None, 0)], [(None, 0)] * 3),
        ([(None, 0)] * 2 + [(None, 1)] + [(None, 2)] * 2, [(None, 0)] * 2, [(None, 1), (None, 2), (None, 2)]),
    ],
    ids=["new", "stored", "duplicate", "two batches", "overlap", "guests", "more guests", "guests in three batches"],
)
def test_split_events(rows, expected_new, expected_repeated):
    new_rows, repeated_rows = split_rows(rows)
    assert new_rows == expected_new
    assert repeated_rows == expected_repeated
