"""Realistic exports: column mappings, event types, categories, stale files and edge cases."""

import time

import pandas as pd
import pytest

import hvacf
from hvacf import HvacfError
from hvacf.pipeline.features import run_features
from hvacf.pipeline.ingest.stage import run_ingest
from hvacf.pipeline.runner import republish_recommendations, run_pipeline
from hvacf.sources.paths import InputPaths
from tests.support import PROJECT_DIRECTORY, create_context, invoke_cli, read_recommendations, read_table, write_file

pytestmark = pytest.mark.usefixtures("spark")
HEADER = "user_id,item_id,timestamp\n"


@pytest.fixture
def pacific_system_time_zone():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "America/Los_Angeles")
        time.tzset()
        yield
    time.tzset()


def read_recommended_items(warehouse_directory, run_date=None):
    """Return the set of recommended item ids by user id."""
    return read_recommendations(warehouse_directory, run_date).groupby("user_id").item_id.agg(set).to_dict()


@pytest.mark.usefixtures("pacific_system_time_zone")
def test_japanese_export_with_returns_ignores_system_time_zone(tmp_path):
    item_lines = [
        "商品コード,商品名",
        "01,花柄ワンピース",
        "02,デニムパンツ",
        "03,無地ワンピース",
        "04,ワイドパンツ",
        "05,ウール帽子",
    ]
    event_lines = [
        "会員ID,商品ID,注文日時,区分",
        "a,01,2024/03/01 08:00,購入",
        "a,02,2024/03/01 09:00,購入",
        "a,02,2024/03/03 09:00,返品",
        "a,05,2024/03/01 10:00,閲覧",
        "b,02,2024/03/01 09:00,購入",
        "b,02,2024/03/02 09:00,返品",
        "b,02,2024/03/02 10:00,購入",
        "c,04,2024/03/01 09:00,購入",
    ]
    events_path = write_file(tmp_path / "events.csv", "\r\n".join(event_lines).encode("cp932"))
    items_path = write_file(tmp_path / "items.csv", "\n".join(item_lines).encode("cp932"))
    warehouse_directory = tmp_path / "w"
    options = ["--warehouse", warehouse_directory, "--config", PROJECT_DIRECTORY / "settings/town.toml.example"]
    options += ["--set", "score.allow_repeats=true", "--set", "train.epochs=1"]
    for run_date in ("2024-03-03", "2024-03-04"):
        invoke_cli("run", "--interactions", events_path, "--items", items_path, "--date", run_date, *options)

    assert read_table(warehouse_directory, "events").timestamp.min() == pd.Timestamp("2024-02-29 23:00Z")
    assert read_table(warehouse_directory, "triplets").groupby("run_date").size().tolist() == [4, 3]
    before_return = read_recommended_items(warehouse_directory, "2024-03-03")
    after_return = read_recommended_items(warehouse_directory, "2024-03-04")
    assert "02" in before_return["a"]
    assert "02" not in after_return["a"]
    assert "02" in after_return["b"]
    model = hvacf.load(warehouse_directory)
    assert {recommendation.item_id for recommendation in model.recommend("a")} == after_return["a"]
    assert {answer.id for answer in model.ask("text:ワンピース", k=2)} == {"01", "03"}


@pytest.mark.parametrize(
    "timestamps",
    [("03/04/2024", "25.04.2024 14:00"), ("4/3/2024", "4/25/2024 2:00 PM")],
    ids=["day first", "month first"],
)
def test_day_above_twelve_determines_date_order(tmp_path, timestamps):
    events_path = write_file(tmp_path / "a.csv", HEADER + "".join(f"u,a,{timestamp}\n" for timestamp in timestamps))
    run_ingest(create_context(tmp_path / "w"), InputPaths(events_path))
    events = read_table(tmp_path / "w", "events", "timestamp")
    assert events.timestamp.dt.strftime("%m-%d %H").tolist() == ["04-03 00", "04-25 14"]


def test_date_order_is_remembered_and_enforced(tmp_path):
    def ingest_date(text):
        run_ingest(create_context(tmp_path / "w"), InputPaths(write_file(tmp_path / "a.csv", f"{HEADER}u,a,{text}\n")))

    ingest_date("25/03/2024")
    ingest_date("04/03/2024")
    with pytest.raises(HvacfError, match=r"a\.csv has the month before the day"):
        ingest_date("03/26/2024")
    events = read_table(tmp_path / "w", "events", "timestamp")
    assert events.timestamp.dt.strftime("%m-%d").tolist() == ["03-04", "03-25"]


def test_order_export_loads_until_its_ids_change(tmp_path):
    lines = [
        "user_id,item_id,timestamp,event_name,Qty,Financial Status",
        "01,a,2024-03-01,purchase,1,paid",
        ",b,2024-03-02,purchase,1,paid",
        "02,c,2024-03-03,purchase,-1,paid",
        "02,d,2024-03-04,purchase,1,voided",
        "02,,2024-03-05,page_view,,",
    ]
    context = create_context(tmp_path / "w")
    result = run_ingest(context, InputPaths(write_file(tmp_path / "a.csv", "\n".join(lines) + "\n")))
    assert result.interactions.reject_count == 0

    with pytest.raises(HvacfError, match=r"user_id column of .*b\.csv .*'1' for '01'"):
        run_ingest(context, InputPaths(write_file(tmp_path / "b.csv", HEADER + "1,a,2024-03-06\n")))
    assert read_table(tmp_path / "w", "events", "timestamp").is_return.tolist() == [False, False, True, True]


def test_unknown_event_type_is_rejected(tmp_path):
    content = "user_id,item_id,timestamp,Event Type\nu,a,2024-03-01,Purchase\nu,b,2024-03-01,RMA\n"
    events_path = write_file(tmp_path / "a.csv", content)
    with pytest.raises(HvacfError, match=r"RMA.*input\.event_types"):
        run_ingest(create_context(tmp_path / "w"), InputPaths(events_path))


def test_category_filters_items_events_and_features(tmp_path):
    items_content = "item_id,categories\na,Shoes|Women\na,Shoes|Women\nb,Shoes|Men\nc,Women's Day\n"
    items_path = write_file(tmp_path / "items.csv", items_content)
    events_path = write_file(tmp_path / "a.csv", HEADER + "u,a,2024-03-01\nu,b,2024-03-01\nu,c,2024-03-01\n")
    features_path = str(tmp_path / "features.parquet")
    pd.DataFrame({"item_id": ["a", "b", "c"], "features": [[1.0]] * 3}).to_parquet(features_path)
    context = create_context(tmp_path / "w", None, "input.category=women")

    assert run_ingest(context, InputPaths(events_path, items_path)).interactions.skipped_count == 2
    events = read_table(tmp_path / "w", "events")
    assert events.user_id.tolist() == ["u"]
    assert events.item_id.tolist() == ["a"]
    assert read_table(tmp_path / "w", "items").item_id.tolist() == ["a"]
    assert run_features(context, InputPaths(image_features=features_path)).image_count == 1


def test_images_that_match_no_item_raise_error(tmp_path):
    context = create_context(tmp_path / "w", "2024-03-01")
    run_ingest(context, InputPaths(items=write_file(tmp_path / "items.csv", "item_id\n108775015\n")))
    write_file(tmp_path / "images" / "010" / "0108775015.jpg", "")
    with pytest.raises(HvacfError, match=r"1 of 1 photos match no item.*'0108775015', and items '108775015'"):
        run_features(context, InputPaths(images=str(tmp_path / "images")))


def test_scheduled_run_rejects_stale_or_small_export(tmp_path):
    def ingest_daily_counts(run_date, daily_counts):
        rows = [
            f"u{index},a,2024-03-{day:02} 12:00" for day, count in enumerate(daily_counts, 1) for index in range(count)
        ]
        events_path = write_file(tmp_path / "a.csv", HEADER + "\n".join(rows))
        return run_ingest(create_context(tmp_path / "w", run_date, "input.scheduled=true"), InputPaths(events_path))

    week_counts = [2, 40, 40, 40, 40, 40, 40]  # the shop is closed on the first day of each week
    with pytest.raises(HvacfError, match="9 events on the day before 2024-03-04, where 40 is usual"):
        ingest_daily_counts("2024-03-04", [0, 40, 9])
    with pytest.raises(HvacfError, match="stale: no event in 2 days before 2024-03-10"):
        ingest_daily_counts("2024-03-10", week_counts)
    assert ingest_daily_counts("2024-03-09", [*week_counts, 2]).interactions.new_count == 2


def test_pipeline_handles_edge_case_histories(tmp_path):
    """One purchase, every item bought, a bot, a future event, a late file, a delisted item, K above the item count."""
    rows = ["one,a,2024-03-05", "one,b,2999-01-01"]
    rows += [f"all,{item_id},2024-03-05" for item_id in "abcd"]
    rows += [f"bot,{item_id},{1709600000 + second}" for second in range(50_000) for item_id in "ab"]
    events_path = write_file(tmp_path / "a.csv", HEADER + "\n".join(rows))
    items_path = write_file(tmp_path / "items.csv", "item_id\na\nb\nc\nd\n")
    summary = run_pipeline(create_context(tmp_path / "w", "2024-03-10"), InputPaths(events_path, items_path)).summary
    assert summary.ingest.interactions.reject_count == 1
    assert summary.triplets.row_count == 7
    assert read_recommended_items(tmp_path / "w") == {"bot": {"c", "d"}, "one": {"b", "c", "d"}}

    late_events_path = write_file(tmp_path / "b.csv", HEADER + "one,c,2024-03-01")
    items_path = write_file(tmp_path / "items.csv", "item_id\na\nb\nc\n")
    run_ingest(create_context(tmp_path / "w", "2024-03-11"), InputPaths(late_events_path, items_path))
    republish_recommendations(create_context(tmp_path / "w", "2024-03-11", "publish.min_length_share=0"))
    assert read_recommended_items(tmp_path / "w") == {"bot": {"c"}, "one": {"b"}}


def test_pipeline_handles_single_item_and_timestamp(tmp_path):
    events_path = write_file(tmp_path / "a.csv", HEADER + "u,a,2024-03-01\nv,a,2024-03-01\n")
    assert run_pipeline(create_context(tmp_path / "w"), InputPaths(events_path)).summary.score.row_count == 0
    republish_recommendations(create_context(tmp_path / "w", None, "score.allow_repeats=true"))
    assert read_recommendations(tmp_path / "w").item_id.tolist() == ["a", "a"]
