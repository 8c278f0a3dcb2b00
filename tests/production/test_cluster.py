"""spark-submit to a standalone cluster whose workers cannot read the driver's files, with all data on S3."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import hvacf
from hvacf.pipeline.ingest.reading import TASK_BYTES
from hvacf.pipeline.spark.session import S3A_PACKAGE
from hvacf.storage import Location
from hvacf.vision.weights import find_weights
from hvacf.warehouse import locks, tables
from hvacf.warehouse.warehouse import Warehouse
from tests.support import BIN_DIRECTORY, PROJECT_DIRECTORY, find_free_port, run_command, write_file


@pytest.fixture(scope="module")
def driver_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("driver")


@pytest.fixture(scope="module")
def submit_job(s3_server, run_server, driver_directory, tmp_path_factory):
    """A function that submits a script of jobs/ to the cluster and returns its output."""
    port = find_free_port()

    def submit_job(script_name, *arguments, core_count=2, submit_options=()):
        return run_command(
            BIN_DIRECTORY / "spark-submit",
            *("--master", f"spark://127.0.0.1:{port}"),
            *("--packages", S3A_PACKAGE),
            *("--total-executor-cores", core_count),
            *("--conf", f"spark.local.dir={driver_directory}"),
            *("--conf", "spark.ui.enabled=false"),
            *submit_options,
            PROJECT_DIRECTORY / "jobs" / script_name,
            *arguments,
            cwd=driver_directory,
            XDG_CACHE_HOME=driver_directory,
        )

    # The cluster runs in a mount namespace in which an empty filesystem covers the driver's directory.
    command = ["unshare", "--mount"]
    if os.geteuid() != 0:
        command.append("--map-root-user")
    cluster_script = PROJECT_DIRECTORY / "infra" / "spark-cluster.sh"
    command += ["sh", "-c", 'mount -t tmpfs none "$0" && exec "$1"', driver_directory, cluster_script]
    with run_server(command, port, tmp_path_factory.mktemp("cluster") / "log", PORT=str(port)):
        yield submit_job


def upload_directory(directory, prefix):
    for file in filter(Path.is_file, directory.rglob("*")):
        Location.from_uri(f"s3a://bucket/{prefix}/{file.relative_to(directory)}").write_bytes(file.read_bytes())


def test_full_run_publishes_and_leaks_no_secret(submit_job, driver_directory, synthetic_dataset, tmp_path):
    image_directory = Path(synthetic_dataset.write_files(tmp_path)["images"])
    for image_file in sorted(image_directory.iterdir())[6:]:
        image_file.unlink()
    upload_directory(tmp_path, "in")
    weights_file = shutil.copy(find_weights(None), driver_directory / "inception.safetensors")
    settings_file = write_file(
        driver_directory / "settings.toml",
        f"""features.weights = '{weights_file}'
        score.k = 5
        train = {{ workers = 2, engine = 'torch', epochs = 2 }}
        spark.conf.'spark.hadoop.fs.s3a.secret.key' = 'the-test-secret'""",
    )
    output = submit_job(
        "run.py",
        *[f"--{name}=s3a://bucket/in/{name}.csv" for name in ("interactions", "items", "users")],
        "--images=s3a://bucket/in/images",
        "--warehouse=s3a://bucket/w",
        f"--config={settings_file}",
    )
    assert "6 photos, 6 new or changed" in output

    warehouse = Warehouse.from_uri("s3a://bucket/w")
    recommendations = warehouse.open_dataset(tables.RECOMMENDATIONS_CURRENT).to_table().to_pandas()
    assert len(recommendations) == 5 * len(synthetic_dataset.users)
    assert set(recommendations.source) == {"model"}
    published_item_ids = recommendations[recommendations.user_id == "c0001"].sort_values("rank").item_id.tolist()
    served = hvacf.load("s3a://bucket/w").recommend("c0001", 5)
    assert len(served) == 5
    assert [recommendation.item_id for recommendation in served] == published_item_ids

    assert "the-test-secret" not in output
    json_paths = [entry.path for entry in warehouse.root.list_entries(recursive=True) if entry.extension == "json"]
    assert json_paths
    for path in json_paths:
        assert b"the-test-secret" not in warehouse.root.with_path(path).read_bytes(), path
    for log_file in driver_directory.glob("hvacf/*.log"):
        assert "the-test-secret" not in log_file.read_text(), log_file


def test_concurrent_ingests_store_every_event_once(submit_job, synthetic_dataset, tmp_path):
    interactions = synthetic_dataset.interactions
    write_file(tmp_path / "a.csv", interactions[:3000])
    write_file(tmp_path / "b.csv", interactions[2000:])
    upload_directory(tmp_path, "overlapping")

    def ingest_file(name):
        input_option = f"--interactions=s3a://bucket/overlapping/{name}"
        submit_job("ingest.py", input_option, "--warehouse=s3a://bucket/concurrent", core_count=1)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(ingest_file, ["a.csv", "b.csv"]))
    warehouse = Warehouse.from_uri("s3a://bucket/concurrent")
    assert warehouse.open_dataset(tables.EVENTS).count_rows() == len(interactions)
    assert warehouse.open_dataset(tables.STAGE_LOG).count_rows() == 2


def test_large_file_is_read_by_tasks_on_both_workers(submit_job, driver_directory):
    note = "x" * 1000
    row_count = 4 * TASK_BYTES // len(note)
    rows = "".join(f"u{index},a,2024-03-01,{note}\n" for index in range(row_count))
    Location.from_uri("s3a://bucket/large.csv").write_bytes(f"user_id,item_id,timestamp,note\n{rows}".encode())
    log_directory = driver_directory / "event-log"
    log_directory.mkdir()
    conf = {
        "spark.eventLog.enabled": "true",
        "spark.eventLog.dir": log_directory,
        "spark.eventLog.compress": "false",
        "spark.eventLog.rolling.enabled": "false",
        "spark.scheduler.minRegisteredResourcesRatio": 1,
    }

    submit_job(
        "ingest.py",
        "--interactions=s3a://bucket/large.csv",
        "--warehouse=s3a://bucket/large",
        submit_options=[f"--conf={name}={value}" for name, value in conf.items()],
    )

    assert Warehouse.from_uri("s3a://bucket/large").open_dataset(tables.EVENTS).count_rows() == row_count
    (log_file,) = log_directory.glob("app-*")
    log_events = [json.loads(line) for line in log_file.read_text().splitlines()]
    tasks = [event for event in log_events if event["Event"] == "SparkListenerTaskEnd"]
    # The first tasks that receive rows from Python are those that parse the file. Each worker has one executor.
    parsing_stage_id = min(task["Stage ID"] for task in tasks if "data returned from Python workers" in str(task))
    assert {task["Task Info"]["Executor ID"] for task in tasks if task["Stage ID"] == parsing_stage_id} == {"0", "1"}


def test_lease_is_held_while_renewed_and_taken_over_once_expired(s3_server, monkeypatch):
    monkeypatch.setattr(locks, "LEASE_EXPIRY_SECONDS", 4.0)
    warehouse = Warehouse.from_uri("s3a://bucket/leased", lease_wait_seconds=6)
    with (
        warehouse.lock_tables("a"),
        pytest.raises(hvacf.HvacfError, match="another run is writing a"),
        warehouse.lock_tables("a"),
    ):
        pass

    lease_directory = warehouse.root / "leases"
    (lease_directory / "b").write_bytes(b"abandoned lease")
    with Warehouse.from_uri("s3a://bucket/leased", lease_wait_seconds=60).lock_tables("b"):
        assert (lease_directory / "b").read_bytes() != b"abandoned lease"
    assert lease_directory.list_entries() == []
