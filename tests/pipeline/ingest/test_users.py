import numpy as np
import pandas as pd
import pytest

from hvacf.errors import HvacfError
from hvacf.pipeline.ingest.stage import run_ingest
from hvacf.sources.paths import InputPaths
from tests.support import create_context, read_table, write_file

pytestmark = pytest.mark.usefixtures("spark")

USER_COUNT = 5000


@pytest.fixture
def load_users(tmp_path):
    """A function that ingests a DataFrame of users for a date, and returns the summary's notes as one string."""

    def load(users, run_date, *overrides):
        paths = InputPaths(users=write_file(tmp_path / "users.csv", users))
        return "\n".join(run_ingest(create_context(tmp_path / "w", run_date, *overrides), paths).notes)

    return load


def read_attributes(tmp_path, snapshot_date):
    rows = read_table(tmp_path / "w", "users")
    rows = rows[rows.valid_from.astype(str) == snapshot_date]
    return pd.DataFrame([attributes or {} for attributes in rows.attributes], index=rows.user_id)


def generate_users(user_count):
    random = np.random.default_rng(0)

    def draw_values(template, value_count):
        return [template.format(index) for index in random.integers(value_count, size=user_count)]

    columns = {
        "user_id": [f"u{index}" for index in range(user_count)],
        "firstName": draw_values("Firstname-{:02}", 20),
        "surname": draw_values("Surname-{:02}", 20),
        "postcode": draw_values("100{:02}", 20),
        "c1": draw_values("Firstname-{:02}", 100),
        "c2": draw_values("100{:02}", 5),
        "c3": draw_values("1990-01-1{}", 5),
        "c4": range(user_count),
        "segment": draw_values("segment-{}", 28),
        "style": draw_values("style-{}", 4),
        "club_member_status": draw_values("status-{}", 3),
        "age": random.integers(18, 66, user_count),
    }
    return pd.DataFrame(columns)


def test_only_harmless_columns_are_stored_and_small_update_keeps_them(load_users, tmp_path):
    users = generate_users(USER_COUNT)
    users.loc[:8, "style"] = "rare"
    notes = load_users(users, "2024-03-01")
    stored = read_attributes(tmp_path, "2024-03-01")
    assert sorted(stored.columns) == ["age", "club_member_status", "style"]
    assert set(stored.age) == {str(age) for age in range(15, 70, 5)}
    assert "rare" not in set(stored["style"])
    assert "kept: age (in buckets of 5), club_member_status, style" in notes
    assert "surname (the header suggests names)" in notes
    assert "c1 (many distinct values)" in notes
    assert "segment (with the other columns, it makes many customers unique)" in notes

    users.loc[100, "age"] = 22
    load_users(users[100:130].assign(segment="segment-1"), "2024-03-02")
    updated = read_attributes(tmp_path, "2024-03-02")
    assert len(updated) == USER_COUNT
    assert sorted(updated.columns) == ["age", "club_member_status", "style"]
    assert updated.age["u100"] == "20"


def test_user_columns_names_the_stored_columns(load_users, tmp_path):
    users = generate_users(5)
    with pytest.raises(HvacfError, match=r"users.csv has no town column \(see input.user_columns\)"):
        load_users(users, "2024-03-01", 'input.user_columns=["age", "town"]')
    assert not (tmp_path / "w" / "users").exists()
    load_users(users, "2024-03-01", 'input.user_columns=["age", "Postcode"]')
    expected = {"age": str(users.age[0]), "postcode": users.postcode[0]}
    assert read_attributes(tmp_path, "2024-03-01").loc["u0"].to_dict() == expected


def test_reload_replaces_the_file_of_its_date_in_later_snapshots_too(load_users, tmp_path):
    def load_ids(user_ids, run_date):
        return load_users(pd.DataFrame({"user_id": user_ids}), run_date, "input.user_columns=[]")

    load_ids(["earlier"], "2024-03-01")
    load_ids(["wrong", "listed-again"], "2024-03-02")
    load_ids(["later", "listed-again"], "2024-03-03")
    notes = load_ids(["right"], "2024-03-02")
    assert "2 customers were removed" in notes
    assert set(read_attributes(tmp_path, "2024-03-02").index) == {"earlier", "right"}
    assert set(read_attributes(tmp_path, "2024-03-03").index) == {"earlier", "right", "later", "listed-again"}


def test_reload_for_default_date_replaces_the_file(load_users, tmp_path):
    events = write_file(tmp_path / "events.csv", "user_id,item_id,timestamp\nbuyer,a,2024-03-01\n")
    wrong_users = write_file(tmp_path / "wrong.csv", "user_id\nwrong\n")
    run_ingest(create_context(tmp_path / "w", None, "input.user_columns=[]"), InputPaths(events, users=wrong_users))
    load_users(pd.DataFrame({"user_id": ["right"]}), None)
    assert read_table(tmp_path / "w", "users").user_id.tolist() == ["right"]
