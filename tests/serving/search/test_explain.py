import json

import pytest

from tests.support import invoke_cli


@pytest.mark.parametrize("user_id", ["c0001", "c0002"])
def test_terms_of_each_side_sum_to_recommendation_score(tagged_model, user_id):
    top_recommendation = tagged_model.recommend(user_id)[0]
    explanation = tagged_model.explain(user_id, top_recommendation.item_id)
    expected_score = pytest.approx(top_recommendation.score, abs=1e-3)
    assert explanation.score == expected_score
    assert sum(term.amount for term in explanation.customer) == expected_score
    assert sum(term.amount for term in explanation.item) == expected_score
    assert "tag" in {term.kind for term in explanation.item}


def test_non_additive_model_explains_by_similar_purchases(models_by_name):
    explanation = models_by_name["hvacf"].explain("c0001", "0001")
    assert explanation.customer == []
    assert explanation.alike[0].kind == "purchase"


def test_explain_json_lists_every_purchase(demo_directory, interactions, capsys):
    expected_ids = set(interactions.item_id[interactions.user_id == "c0001"])
    assert expected_ids
    invoke_cli("explain", "c0001", "0001", "--warehouse", demo_directory / "w", "--format", "json")
    explanation = json.loads(capsys.readouterr().out)
    assert list(explanation) == ["score", "customer", "item", "alike"]
    assert {term["name"] for term in explanation["customer"] if term["kind"] == "purchase"} == expected_ids


def test_explain_table_shows_item_terms(demo_directory, capsys):
    invoke_cli("explain", "c0001", "0001", "--warehouse", demo_directory / "w")
    assert "From the item's side" in capsys.readouterr().out
