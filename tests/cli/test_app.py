import subprocess
from importlib.metadata import version

import pytest

import hvacf
from hvacf.pipeline import train
from tests.support import (
    BIN_DIRECTORY,
    PROJECT_DIRECTORY,
    invoke_cli,
    invoke_failing_cli,
    read_recommendations,
    run_command,
    write_file,
)

HEADER = "user_id,item_id,timestamp\n"


def test_version_matches_package_metadata(capsys):
    invoke_cli("--version")
    assert capsys.readouterr().out == f"hvacf {hvacf.__version__}\n"
    assert hvacf.__version__ == version("hvacf")


@pytest.mark.parametrize(
    ("content", "options", "expected_message"),
    [
        (None, [], "no such file"),
        ("who,item_id,timestamp\nu,a,2024-03-01\n", [], "no user_id column"),
        (HEADER, [], "has no rows"),
        (HEADER + "u,a,2024-03-01\n", ["--set", "score.k=0"], "score.k"),
        (HEADER + "u,a,2024-03-01\n", ["--images", "nowhere"], "no such directory"),
        (HEADER + "u,a,2024-03-01\n", ["--date", "2024-01-01"], "no events before 2024-01-01"),
    ],
)
def test_bad_input_prints_one_error_line_and_writes_nothing(tmp_path, content, options, expected_message):
    if content:
        write_file(tmp_path / "log.csv", content)
    command = [BIN_DIRECTORY / "hvacf", "run", "--interactions", "log.csv", "--warehouse", "w", *options]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    (error_line,) = [line for line in (result.stdout + result.stderr).splitlines() if " INFO " not in line]
    assert result.returncode == 1
    assert error_line.startswith("error: ")
    assert expected_message in error_line
    assert not (tmp_path / "w").exists()


@pytest.mark.slow
def test_stages_run_separately_and_under_spark_submit(spark, synthetic_dataset, tmp_path):
    paths = synthetic_dataset.write_files(tmp_path, with_images=False)
    options = ["--warehouse", tmp_path / "w", "--set", "train.epochs=1", "--set", "score.k=3"]
    invoke_cli("ingest", "--interactions", paths["interactions"], "--items", paths["items"], *options)
    for stage in ("features", "triplets", "train"):
        invoke_cli(stage, *options)
    script = PROJECT_DIRECTORY / "jobs" / "score.py"
    output = run_command(BIN_DIRECTORY / "spark-submit", script, *options, cwd=tmp_path)

    expected_row_count = 3 * synthetic_dataset.interactions.user_id.nunique()
    assert len(read_recommendations(tmp_path / "w", "2025-05-01")) == expected_row_count
    log_lines = [line for line in output.splitlines() if " INFO hvacf" in line]
    assert any(f"{expected_row_count:,} rows" in line for line in log_lines)


@pytest.mark.slow
def test_demo_encodes_images_and_shows_recommendations(spark, tmp_path, capsys):
    invoke_cli("demo", "--folder", tmp_path)
    output = capsys.readouterr().out
    assert "120 photos, 120 new or changed" in output
    assert "Sample lists" in output
    assert read_recommendations(tmp_path / "warehouse").user_id.nunique() == 1500


def test_doctor_passes_required_checks(spark, tmp_path, capsys):
    invoke_cli("doctor", "--warehouse", tmp_path)
    passed_checks = {line[8:27].strip() for line in capsys.readouterr().out.splitlines() if line.startswith("ok")}
    assert passed_checks >= {"Java", "Spark and jars", "Inception weights", "Storage"}


def test_doctor_names_failed_check(spark):
    failure = invoke_failing_cli("doctor", "--set", "features.weights=nowhere")
    assert failure.exit_code == 1
    assert failure.message == "error: these checks failed: Inception weights"


@pytest.mark.parametrize(("setting", "remedy"), [("workers=2", "make horovod"), ("reader=petastorm", "pip install")])
def test_missing_package_error_names_install_command(monkeypatch, tmp_path, setting, remedy):
    monkeypatch.setattr(train, "find_spec", lambda _: None)
    failure = invoke_failing_cli("train", "--warehouse", tmp_path, "--set", f"train.{setting}")
    assert failure.exit_code == 1
    assert remedy in failure.message
