"""A full run with the paper's model."""

import json
import shutil
import subprocess
import sys
from datetime import date

import pandas as pd
import pytest
from deltalake import DeltaTable, write_deltalake

import hvacf
from hvacf.pipeline.runner import republish_recommendations, run_pipeline
from hvacf.pipeline.train import run_train
from hvacf.sources.paths import InputPaths
from hvacf.sources.synthetic.generator import STYLES
from hvacf.warehouse.tables import RUNS
from tests.support import create_context, read_recommendations, read_table, write_file

RUN_DATE = "2025-04-01"
SETTINGS = ("model.name=hvacf", "score.k=10")


@pytest.fixture(scope="module")
def published_warehouse(spark, synthetic_dataset, tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    paths = synthetic_dataset.write_files(directory, with_images=False)
    unsold_item = synthetic_dataset.items.head(1).assign(item_id="unsold")
    paths["items"] = write_file(directory / "items.csv", pd.concat([synthetic_dataset.items, unsold_item]))
    run_pipeline(create_context(directory / "w", RUN_DATE, *SETTINGS), InputPaths(**paths))
    return directory / "w"


@pytest.fixture
def warehouse(published_warehouse, tmp_path):
    """A copy that a test may modify."""
    return shutil.copytree(published_warehouse, tmp_path / "w")


@pytest.fixture(scope="module")
def history(synthetic_dataset):
    """The interactions before RUN_DATE."""
    return synthetic_dataset.interactions[synthetic_dataset.interactions.timestamp < RUN_DATE]


def test_recommendations_are_ranked_distinct_and_unseen(published_warehouse, synthetic_dataset, history):
    rows = read_recommendations(published_warehouse)
    assert rows["rank"].tolist() == list(range(1, 11)) * len(synthetic_dataset.users)
    assert not rows.duplicated(["user_id", "item_id"]).any()
    assert not (rows.groupby("user_id").score.diff() > 0).any()
    assert rows.merge(history, on=["user_id", "item_id"]).empty
    assert set(rows.item_id) <= set(history.item_id)


def test_active_users_get_their_style_and_cold_users_get_trending(published_warehouse, synthetic_dataset, history):
    rows = read_recommendations(published_warehouse)
    rows = rows.merge(synthetic_dataset.items, on="item_id").merge(synthetic_dataset.users, on="user_id")
    assert ((rows.source == "model") == rows.user_id.isin(history.user_id)).all()
    top_rows = rows[(rows.source == "model") & (rows["rank"] <= 3)]
    match_count = sum(kind in STYLES[style] for kind, style in zip(top_rows.kind, top_rows["style"], strict=True))
    assert match_count > 0.75 * len(top_rows)
    trending_ids = rows.item_id[rows.source == "trending"]
    item_counts = history.item_id.value_counts()
    assert trending_ids.nunique() == 10
    assert item_counts[trending_ids].mean() > 1.5 * item_counts.mean()


def test_stored_summary_has_counts_and_metrics(published_warehouse, synthetic_dataset, history):
    summary = json.loads((published_warehouse / "summaries" / f"{RUN_DATE}.json").read_text())
    validation = summary["train"]["validation"]
    assert summary["ingest"]["interactions"]["rows"] == len(synthetic_dataset.interactions)
    assert summary["triplets"]["rows"] == len(history)
    assert summary["score"]["rows"] == 10 * len(synthetic_dataset.users)
    assert validation["model"]["auc"] > validation["best_sellers"]["auc"] + 0.1


def test_model_directory_has_provenance_and_all_users(published_warehouse, history):
    directory = published_warehouse / "models" / read_recommendations(published_warehouse).model_version[0]
    manifest = json.loads((directory / "manifest.json").read_text())
    assert {file.suffix for file in directory.rglob("*") if file.is_file()} == {".json", ".parquet", ".safetensors"}
    assert manifest["settings"]["score"]["k"] == 10
    assert manifest["table_versions"]["triplets"] == DeltaTable(published_warehouse / "triplets").version()
    # Including the users who occur only in the validation split.
    assert set(pd.read_parquet(directory / "users.parquet").id) == set(history.user_id)


def test_output_is_independent_of_later_events_row_order_and_file_split(published_warehouse, history, tmp_path):
    shuffled = history.sample(frac=1, random_state=0)
    write_file(tmp_path / "events" / "a.csv", shuffled[:2000])
    write_file(tmp_path / "events" / "b.csv", shuffled[1500:])
    input_directory = published_warehouse.parent
    paths = InputPaths(str(tmp_path / "events"), str(input_directory / "items.csv"), str(input_directory / "users.csv"))
    outcome = run_pipeline(create_context(tmp_path / "w", RUN_DATE, *SETTINGS), paths)
    assert read_recommendations(tmp_path / "w").equals(read_recommendations(published_warehouse))
    stage_names = [result.stage_name for result in outcome.summary.results]
    assert stage_names == ["ingest", "features", "triplets", "train", "gate", "score"]
    assert outcome.report.exists()


def test_load_returns_published_lists(published_warehouse):
    rows = read_recommendations(published_warehouse)
    model = hvacf.load(published_warehouse)
    lists_by_user = model.recommend_many(rows.user_id.unique(), k=10)
    recommendations = [recommendation for user_list in lists_by_user.values() for recommendation in user_list]
    assert recommendations
    assert recommendations == list(rows[["item_id", "score", "source"]].itertuples(index=False, name=None))
    assert {recommendation.source for recommendation in model.recommend("unknown user")} == {"trending"}


def test_load_imports_neither_spark_nor_torch(published_warehouse):
    script = f"import sys, hvacf; hvacf.load({str(published_warehouse)!r}).recommend('c0001'); print(*sys.modules)"
    module_names = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "hvacf" in module_names
    assert "torch" not in module_names
    assert "pyspark" not in module_names


def test_republish_replaces_one_date_and_lists_all_eligible_items(warehouse, synthetic_dataset, history):
    item_count = len(synthetic_dataset.items)
    republish_recommendations(create_context(warehouse, "2025-04-02", "score.k=500", "score.allow_repeats=true"))
    outcome = republish_recommendations(create_context(warehouse, RUN_DATE, "score.k=500"))
    assert [result.stage_name for result in outcome.summary.results] == ["score"]
    assert set(read_recommendations(warehouse, "2025-04-02").groupby("user_id").size()) == {item_count}
    assert len(read_recommendations(warehouse, RUN_DATE)) == item_count * len(synthetic_dataset.users) - len(history)
    assert hvacf.load(warehouse).run_date == date(2025, 4, 2)


def test_republish_evaluates_pending_model(warehouse):
    training = run_train(create_context(warehouse, RUN_DATE, *SETTINGS, "train.epochs=1"))
    summary = republish_recommendations(create_context(warehouse, "2025-04-02", *SETTINGS)).summary
    assert summary.gate.candidate_version == training.model_version
    assert summary.score.model_version == training.model_version


def test_train_reads_triplets_at_pinned_version(warehouse, published_warehouse):
    write_deltalake(warehouse / "triplets", read_table(warehouse, "triplets").head(9), mode="overwrite")
    result = run_train(create_context(warehouse, RUN_DATE, *SETTINGS))
    assert result.model_version == read_recommendations(published_warehouse).model_version[0]


def test_diverging_run_publishes_nothing(warehouse, published_warehouse):
    context = create_context(warehouse, "2025-04-02", *SETTINGS, "model.learning_rate=1e30")
    with pytest.raises(hvacf.HvacfError, match="the loss is nan"):
        run_pipeline(context, InputPaths(str(published_warehouse.parent / "interactions.csv")))
    assert read_recommendations(warehouse).equals(read_recommendations(published_warehouse))
    assert len(list((warehouse / "models").iterdir())) == 1


def test_second_writer_fails_on_lock_timeout(warehouse):
    context = create_context(warehouse, RUN_DATE, "lease_wait_seconds=0")
    with context.warehouse.lock_tables(RUNS), pytest.raises(hvacf.HvacfError, match="another run is writing"):
        republish_recommendations(context)


def test_corrupt_model_is_rejected(warehouse):
    weights_file = next(warehouse.glob("models/*/weights.safetensors"))
    weights_file.write_bytes(weights_file.read_bytes()[:-1] + b"!")
    with pytest.raises(hvacf.HvacfError, match=r"weights\.safetensors is missing or damaged"):
        republish_recommendations(create_context(warehouse, RUN_DATE))


def test_newer_warehouse_format_is_rejected(warehouse):
    write_file(warehouse / "warehouse.json", '{"format_version": 99}')
    with pytest.raises(hvacf.HvacfError, match="has format 99"):
        hvacf.load(warehouse)
