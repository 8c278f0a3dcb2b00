from unittest.mock import patch

import hvacf
from hvacf.retrieval.top_k.quantized import QuantizedIndex
from hvacf.serving.search import candidates

QUERY_COUNT = 40
K = 5


def search_similar_items(model):
    """Return the result ids of QUERY_COUNT searches, concatenated."""
    references = [f"item:{number:04}" for number in range(QUERY_COUNT)]
    return [answer.id for reference in references for answer in model.ask(reference, without="category=tops", k=K)]


def test_quantized_index_gives_exact_results(demo_directory, monkeypatch):
    expected_ids = search_similar_items(hvacf.load(demo_directory / "w"))
    assert len(expected_ids) == QUERY_COUNT * K

    monkeypatch.setattr(candidates, "QUANTIZATION_THRESHOLD_BYTES", 0)
    with patch.object(
        QuantizedIndex, "find_shortlist", autospec=True, side_effect=QuantizedIndex.find_shortlist
    ) as spy:
        actual_ids = search_similar_items(hvacf.load(demo_directory / "w"))
    assert actual_ids == expected_ids
    assert spy.call_count == QUERY_COUNT - 1  # the first search does not build the index
