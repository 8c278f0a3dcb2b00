from datetime import date

import pandas as pd
import pytest

from hvacf import HvacfError
from hvacf.pipeline.ingest.stage import run_ingest
from hvacf.sources.paths import InputPaths
from hvacf.warehouse.catalogue import Catalogue
from tests.support import create_context, read_table, write_file

pytestmark = pytest.mark.usefixtures("spark")
HEADER = "user_id,item_id,timestamp\n"


def test_events_accumulate_without_duplicates_across_formats(tmp_path):
    csv_path = write_file(tmp_path / "1.csv", HEADER + "007,a,2024-03-01\n7,a,2024-03-02\n7,a,2024-03-02\n")
    parquet_path = str(tmp_path / "2.parquet")
    timestamps = pd.to_datetime(["2024-03-02", "2024-03-03"])
    pd.DataFrame({"user_id": ["7", "NA"], "item_id": ["a", "b"], "timestamp": timestamps}).to_parquet(parquet_path)
    warehouse_directory = tmp_path / "w 1"
    context = create_context(warehouse_directory)

    results = [run_ingest(context, InputPaths(path)) for path in (csv_path, csv_path, parquet_path)]

    assert [result.interactions.new_count for result in results] == [2, 0, 1]
    stage_log = read_table(warehouse_directory, "stage_log", "finished_at")
    assert [run_date.day for run_date in stage_log.run_date] == [3, 3, 4]
    assert read_table(warehouse_directory, "events", "timestamp").user_id.tolist() == ["007", "7", "NA"]
    delta_log = "".join(path.read_text() for path in (warehouse_directory / "events/_delta_log").glob("*.json"))
    assert "numRecords" in delta_log
    assert "007" not in delta_log.split('\\"')


def test_rejects_are_stored_once_with_file_text_and_reason(tmp_path):
    content = HEADER + "u,a,2024-03-01\nu,,2024-03-01\nu,c,03/04/2024\nu,d,2999-01-01\nu,e\n"
    events_path = write_file(tmp_path / "a.csv", content)
    context = create_context(tmp_path / "w", None, "input.max_rejected_share=0.8")
    for _ in range(2):
        assert run_ingest(context, InputPaths(events_path)).interactions.reject_count == 4
    rejects = read_table(tmp_path / "w", "rejects", "line")
    assert set(rejects.file) == {events_path}
    assert rejects.text.fillna("none").tolist() == ["u,,2024-03-01", "u,c,03/04/2024", "u,d,2999-01-01", "none"]
    expected_reasons = ["no item_id", "input.time_format", "future", "2 fields"]
    for reason, expected_reason in zip(rejects.reason, expected_reasons, strict=True):
        assert expected_reason in reason


@pytest.mark.parametrize(
    ("content", "run_date", "expected_message"),
    [
        (HEADER + "u,a,2024-03-01\n", "2024-03-01", "no events before 2024-03-01"),
        (
            HEADER + "u,a,2024-03-01\n" * 98 + "u,a,soon\n" * 2,
            None,
            "2 of 100 interactions rows are bad.*line 100.*line 101",
        ),
        (HEADER + "u,a,03/04/2024\n", None, "either way round: set input.time_format"),
        (HEADER + "u,a,13/04/2024\nu,a,04/13/2024\n", None, "either way round"),
        (HEADER + "u,7,2024-03-01\n", None, "1 of 1 events match no catalogue row.*like '7', and the catalogue 'a'"),
        ((HEADER + "u,a,2024-03-01\n" * 40_000 + "é").encode("latin-1"), None, "^[^\n]*is not utf-8 text"),
    ],
    ids=["early run date", "2% rejected", "ambiguous dates", "conflicting dates", "unmatched ids", "error in a task"],
)
def test_invalid_interactions_write_nothing(tmp_path, content, run_date, expected_message):
    events_path = write_file(tmp_path / "a.csv", content)
    items_path = write_file(tmp_path / "items.csv", "item_id\na\n")
    with pytest.raises(HvacfError, match=expected_message):
        run_ingest(create_context(tmp_path / "w", run_date), InputPaths(events_path, items_path))
    assert not (tmp_path / "w").exists()


def test_each_date_reads_catalogue_snapshot_in_effect(tmp_path):
    def ingest_items(run_date, rows, *overrides):
        items_path = write_file(tmp_path / "items.csv", "item_id,colour\n" + rows)
        run_ingest(create_context(tmp_path / "w", run_date, *overrides), InputPaths(items=items_path))

    def read_active_colors(day):
        catalogue = Catalogue.from_warehouse(create_context(tmp_path / "w").warehouse, date(2024, 3, day), None)
        return catalogue.get_column("colour").filter(catalogue.is_active).to_pylist()

    ingest_items("2024-03-10", "a,red\na,\nb,blue\nc,grey\n")
    ingest_items("2024-03-20", "a,pink\nb,blue\n")
    with pytest.raises(HvacfError, match="lacks 2 of the 2 items"):
        ingest_items("2024-03-25", "d,teal\n")
    ingest_items("2024-03-25", "d,teal\n", "input.catalogue=changes")
    assert read_active_colors(1) == ["red", "blue", "grey"]
    assert read_active_colors(19) == ["red", "blue", "grey"]
    assert read_active_colors(20) == ["pink", "blue"]
    assert read_active_colors(25) == ["pink", "blue", "teal"]


def test_identifying_user_attributes_are_not_stored(tmp_path):
    rows = "".join(f"u{index},u{index}@shop.example,petite|{'rare' if index < 9 else ''}\n" for index in range(12))
    users_path = write_file(tmp_path / "users.csv", "user_id,email,fit\n" + rows + "u99,u99@shop.example\n")
    context = create_context(tmp_path / "w", "2024-03-01", "input.max_rejected_share=0.1")
    run_ingest(context, InputPaths(users=users_path))
    assert read_table(tmp_path / "w", "users").attributes.tolist() == [{"fit": "petite"}] * 12
    rejects = read_table(tmp_path / "w", "rejects")
    assert rejects.line.tolist() == [14]
    assert rejects.text.isna().all()


def test_ingest_releases_only_what_it_cached(spark, tmp_path):
    application_rows = spark.range(3).persist()
    application_rows.count()
    expected_rdd_count = spark.sparkContext._jsc.getPersistentRDDs().size()
    events_path = write_file(tmp_path / "a.csv", HEADER + "u,a,2024-03-01\nu,b,25/03/2024\n")
    users_path = write_file(tmp_path / "users.csv", "user_id\nu\n")
    run_ingest(create_context(tmp_path / "w"), InputPaths(events_path, users=users_path))
    assert application_rows.storageLevel.useMemory
    assert spark.sparkContext._jsc.getPersistentRDDs().size() == expected_rdd_count
    application_rows.unpersist()
