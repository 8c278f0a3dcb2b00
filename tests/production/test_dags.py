import json
import re
import threading
from datetime import date
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pandas as pd
import pytest

from hvacf.pipeline.spark.session import S3A_PACKAGE
from tests.support import BIN_DIRECTORY, PROJECT_DIRECTORY, read_table, run_command, write_file

AIRFLOW_BIN_DIRECTORY = PROJECT_DIRECTORY / ".venv-airflow" / "bin"
NIGHTLY_TASK_IDS = ["wait_for_logs", "ingest", "features", "triplets", "train", "gate", "score", "report", "announce"]


@pytest.fixture(scope="module")
def alert_server():
    """An HTTP server that collects the text of each posted alert in `alert_texts`."""

    class AlertHandler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            self.server.alert_texts.append(json.loads(body)["text"])
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), AlertHandler) as server:
        server.alert_texts = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def airflow_home(tmp_path_factory):
    """A directory with the settings of a valid tenant, `tokyo`, and of an invalid one, `typo`."""
    directory = tmp_path_factory.mktemp("airflow")
    write_file(
        directory / "settings" / "tokyo.toml",
        f"""timezone = 'Asia/Tokyo'
        train = {{ workers = 2, reader = 'petastorm', warm_start = true }}
        model.max_epochs = 2
        [nightly]
        warehouse = '{directory}/w'
        interactions = '{directory}/logs/{{day}}*.csv'
        items = '{directory}/catalogue/{{date}}.csv'
        images = '{directory}/images'
        retries = 0""",
    )
    write_file(directory / "settings" / "typo.toml", "[nightly")
    return directory


@pytest.fixture(scope="module")
def run_dag(airflow_home, alert_server):
    """A function that runs a DAG and returns the outcome that run_dags.py prints."""
    environment = {
        "AIRFLOW_HOME": airflow_home,
        "AIRFLOW__CORE__DAGS_FOLDER": PROJECT_DIRECTORY / "dags",
        "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
        "AIRFLOW_CONN_SPARK_DEFAULT": '{"conn_type": "spark", "host": "local[2]"}',
        "HVACF_SETTINGS": airflow_home / "settings",
        "HVACF_ALERT_URL": f"http://127.0.0.1:{alert_server.server_port}",
        "PYSPARK_PYTHON": BIN_DIRECTORY / "python",
        "PYTHONPATH": PROJECT_DIRECTORY / "dags",
    }
    run_command(AIRFLOW_BIN_DIRECTORY / "airflow", "db", "migrate", **environment)

    def run_dag(dag_id, logical_date="", **conf):
        command = [AIRFLOW_BIN_DIRECTORY / "python", Path(__file__).with_name("run_dags.py")]
        output = run_command(*command, dag_id, logical_date, json.dumps(conf), **environment)
        write_file(airflow_home / f"{dag_id}.log", output)
        return json.loads(re.search("^OUTCOME (.*)", output, re.MULTILINE)[1])

    return run_dag


def test_two_runs_with_images_petastorm_and_horovod(run_dag, airflow_home, synthetic_dataset, tmp_path):
    new_image_file, *image_files = sorted(Path(synthetic_dataset.write_files(tmp_path)["images"]).iterdir())
    new_item_id = new_image_file.stem
    interactions = synthetic_dataset.interactions
    items = synthetic_dataset.items
    is_in_first_run = (interactions.item_id != new_item_id) & (interactions.timestamp < "2025-04-30")
    write_file(airflow_home / "logs" / "2025-04-29.csv", interactions[is_in_first_run])
    write_file(airflow_home / "catalogue" / "2025-04-30.csv", items[items.item_id != new_item_id])
    for image_file in image_files[:4]:
        write_file(airflow_home / "images" / image_file.name, image_file.read_bytes())
    first_outcome = run_dag("hvacf_tokyo_nightly", "2025-04-29T17:00:00Z")  # 02:00 on 30 April in Tokyo
    assert first_outcome["task_states"] == dict.fromkeys(NIGHTLY_TASK_IDS, "success")
    assert first_outcome["asset_event_count"] == 1
    assert first_outcome["dag_ids"] == [
        "hvacf_tokyo_maintenance",
        "hvacf_tokyo_nightly",
        "hvacf_typo_maintenance",
        "hvacf_typo_nightly",
    ]

    new_event = {"user_id": "new-user", "item_id": image_files[0].stem, "timestamp": "2025-04-30 12:00"}
    write_file(airflow_home / "logs" / "2025-04-30.csv", pd.DataFrame([new_event]))
    write_file(airflow_home / "catalogue" / "2025-05-01.csv", items)
    write_file(airflow_home / "images" / new_image_file.name, new_image_file.read_bytes())
    second_outcome = run_dag("hvacf_tokyo_nightly", date="2025-05-01", overrides=["score.k=50"])
    assert second_outcome["task_states"] == dict.fromkeys(NIGHTLY_TASK_IDS, "success")
    assert second_outcome["asset_event_count"] == 2

    recommendations = read_table(airflow_home / "w", "recommendations_current")
    assert set(recommendations.run_date) == {date(2025, 5, 1)}
    assert recommendations["rank"].max() == 50
    assert set(recommendations.source[recommendations.user_id == "new-user"]) == {"model"}
    assert new_item_id in set(recommendations.item_id)

    summary = json.loads((airflow_home / "w/summaries/2025-05-01.json").read_text())
    assert summary["features"]["photos"] == 5
    assert summary["features"]["encoded"] == 1
    assert len(summary["train"]["shard_rows"]) == 2
    assert list(summary["train"]["warm_started"]) == ["validation", "final"]

    assert run_dag("hvacf_tokyo_maintenance")["task_states"] == {"maintain": "success"}


def test_invalid_settings_file_fails_its_dag_and_sends_alert(run_dag, alert_server):
    assert run_dag("hvacf_typo_nightly")["task_states"] == {"fix_the_settings": "failed"}
    assert alert_server.alert_texts[-1].startswith("hvacf_typo_nightly failed at fix_the_settings")


@pytest.mark.parametrize("path", ["dags/hvacf_tenants.py", "infra/compose.yaml", "infra/kubernetes/spark.properties"])
def test_deployment_file_names_same_s3a_package_as_hvacf(path):
    packages = re.findall(r"(?:io\.delta|org\.apache\.hadoop):[\w.:-]+", (PROJECT_DIRECTORY / path).read_text())
    assert set(packages) == {S3A_PACKAGE}
