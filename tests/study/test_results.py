import json

import pytest

from hvacf.config import load_settings
from hvacf.study.results import TrialFailure, TrialResult, decode_outcome, encode_outcome

STORED_RESULT = {"validation": 0.6, "epochs": 4, "auc": 0.7, "recall": 0.2, "ndcg": 0.1, "seconds": 1.2}
STORED_STATISTICS = {"mean_norm": 0.4, "histogram": [1], "places": [[0.5, -0.5]], "purchases": [3]}
STORED_EMBEDDINGS = {
    "users": STORED_STATISTICS,
    "items": STORED_STATISTICS,
    "edges": [0.0, 1.0],
    "norm_popularity_correlation": None,
}


@pytest.mark.parametrize(
    ("stored_fields", "expected_class"),
    [
        (STORED_RESULT, TrialResult),
        (STORED_RESULT | {"embeddings": STORED_EMBEDDINGS}, TrialResult),
        ({"failed": "the loss is not finite"}, TrialFailure),
    ],
)
def test_outcome_round_trips_with_stored_keys(stored_fields, expected_class):
    model_settings = load_settings().model
    expected_json = stored_fields | {"model": model_settings.model_dump()}

    outcome = decode_outcome(json.dumps(expected_json).encode())

    assert isinstance(outcome, expected_class)
    assert json.loads(encode_outcome(outcome, model_settings)) == expected_json
