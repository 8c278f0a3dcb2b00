"""Searches recover the preferences that are planted in the demo dataset."""

import pytest

import hvacf


def get_ids(answers):
    assert answers
    return [answer.id for answer in answers]


def find_item_id(items, title):
    return items.index[items.title == title][0]


@pytest.fixture
def most_active_user(interactions):
    return interactions.user_id.value_counts().index[0]


def test_user_tag_finds_items_of_its_style(tagged_model, items):
    item_ids = get_ids(tagged_model.ask("user-tag:style=summer"))
    assert set(items.kind[item_ids]) <= {"tank top", "shorts"}


def test_user_tag_ignores_case_and_combines_with_filter(tagged_model, items):
    item_ids = get_ids(tagged_model.ask("user-tag:Style=Summer", only="category=tops"))
    assert set(items.kind[item_ids]) == {"tank top"}


def test_without_filter_finds_similar_items_of_other_categories(tagged_model, items):
    dress_id = find_item_id(items, "Navy plain maxi dress")
    answers = tagged_model.ask(f"item:{dress_id}", without="category=dresses", k=3)
    assert set(items.kind[get_ids(answers)]) == {"wide trousers"}
    assert {answer.title.split()[0] for answer in answers} == {"Navy"}


def test_goes_with_finds_copurchased_items(tagged_model, items):
    jeans_id = find_item_id(items, "Red dotted jeans")
    item_ids = get_ids(tagged_model.ask(f"item:{jeans_id}", only="category=tops", goes_with=True, k=5))
    assert set(items.kind[item_ids]) == {"blouse"}
    assert set(items.colour[item_ids[:3]]) == {"red"}


def test_cold_item_finds_users_of_its_style(tagged_model, users):
    user_ids = get_ids(tagged_model.ask("item:=new", among="users"))
    assert set(users["style"][user_ids]) == {"office"}


def test_range_filter_applies_to_users(tagged_model, users):
    user_ids = get_ids(tagged_model.ask("item:=new", among="users", only="age=..30"))
    assert users.age[user_ids].max() < 30


def test_cold_item_finds_user_tag_of_its_style(tagged_model):
    first, second = tagged_model.ask("item:=new", among="user-tags", k=2)
    assert first.id == "style=office"
    assert first.score > 3 * second.score


def test_user_finds_other_users_of_same_style(tagged_model, users, most_active_user):
    user_ids = get_ids(tagged_model.ask(f"user:{most_active_user}", among="users"))
    assert most_active_user not in user_ids
    assert set(users["style"][user_ids]) == {users["style"][most_active_user]}


def test_user_finds_tag_of_most_purchased_colour(tagged_model, items, interactions, most_active_user):
    purchased_items = items.loc[interactions.item_id[interactions.user_id == most_active_user]]
    answers = tagged_model.ask(f"user:{most_active_user}", among="item-tags", only="colour")
    assert answers[0].id == f"colour={purchased_items.colour.mode()[0]}"


def test_user_search_matches_recommendations(tagged_model, most_active_user):
    expected_ids = [recommendation.item_id for recommendation in tagged_model.recommend(most_active_user)]
    assert get_ids(tagged_model.ask(f"user:{most_active_user}")) == expected_ids


def test_search_among_users_excludes_purchasers_of_query_item(tagged_model, interactions):
    purchaser_ids = set(interactions.user_id[interactions.item_id == "0001"])
    assert purchaser_ids
    assert purchaser_ids.isdisjoint(get_ids(tagged_model.ask("item:0001", among="users", k=2000)))


def test_text_finds_items_by_words(tagged_model, items):
    item_ids = get_ids(tagged_model.ask("text:some green Shorts", k=2))
    assert set(items.kind[item_ids]) == {"shorts"}


def test_unlike_tag_demotes_items_within_filters(tagged_model, items):
    answers = tagged_model.ask("item-tag:kind=jeans", "item-tag:colour=red", only=["price=20..", "kind=jeans"])
    found_items = items.loc[get_ids(answers)]
    assert set(found_items.kind) == {"jeans"}
    assert "red" not in set(found_items.colour[:5])
    assert found_items.price.astype(float).min() >= 20


def test_most_important_user_tags_are_styles(tagged_model):
    tags = get_ids(tagged_model.ask(among="user-tags", k=4))
    assert {tag.partition("=")[0] for tag in tags} == {"style"}


def test_image_finds_items_of_same_kind(models_by_name, items, demo_directory):
    image_path = demo_directory / "images" / f"{find_item_id(items, 'Green striped jeans')}.jpg"
    item_ids = get_ids(models_by_name["hvacf-plus"].ask(f"photo:{image_path}", k=3))
    assert set(items.kind[item_ids]) == {"jeans"}


def test_model_without_tags_searches_by_item_id(models_by_name, items, users):
    model = models_by_name["hvacf"]
    reference = f"item:{find_item_id(items, 'Red dotted jeans')}"
    assert set(items.kind[get_ids(model.ask(reference, only="category=tops", k=3))]) == {"blouse"}
    assert set(users["style"][get_ids(model.ask(reference, among="users", k=3))]) == {"casual"}


@pytest.mark.parametrize(
    ("model_name", "options", "expected_message"),
    [
        ("hvacf-plus", {"like": "item:001"}, "no item '001'; the nearest: '0001'"),
        ("hvacf-plus", {"like": "user:c001"}, "no customer 'c001'; the nearest: 'c0001'"),
        ("hvacf-plus", {"like": "item-tag:color=navy"}, "the nearest: 'colour=navy'"),
        ("hvacf-plus", {"like": "text:jaens"}, "the nearest: 'jeans'"),
        ("hvacf-plus", {"like": "item:0001", "without": "category=dress"}, "the nearest: 'dresses'"),
        ("hvacf-plus", {"like": "item:0001", "only": "catgory=tops"}, "no column 'catgory'; the nearest: 'category'"),
        ("hvacf-plus", {"like": "0001"}, "not KIND:NAME"),
        ("hvacf-plus", {}, "needs a like or unlike reference"),
        ("hvacf", {"like": "user-tag:style=summer"}, "set model.name to hvacf-plus, lightfm or fm"),
        ("lightfm", {"like": "photo:a.jpg"}, "cannot embed a photo: train hvacf-plus"),
    ],
)
def test_invalid_request_error_names_cause(models_by_name, model_name, options, expected_message):
    with pytest.raises(hvacf.HvacfError, match=expected_message):
        models_by_name[model_name].ask(**options)
