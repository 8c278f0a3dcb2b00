"""`hvacf ask` in a new process."""

import json
import subprocess
import sys

import pytest

from tests.support import read_recommendations

# Typer itself imports pydantic, so the check is of the modules that define this package's pydantic models.
SLOW_MODULES = ["numba", "pyspark", "torch", "hvacf.config.section", "hvacf.retrieval.validation_report"]
PRINT_MODULES_SCRIPT = """
import sys
from hvacf.cli.app import main

try:
    main()
finally:
    print(*sys.modules, file=sys.stderr)
"""


@pytest.fixture(scope="module")
def ask_process(demo_directory):
    arguments = ["ask", "--warehouse", demo_directory / "w", "--like", "user:c0001", "--format", "json", "-k", "3"]
    command = [sys.executable, "-c", PRINT_MODULES_SCRIPT, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True)


def test_ask_prints_published_recommendations(ask_process, demo_directory):
    expected = read_recommendations(demo_directory / "w").query("user_id == 'c0001'").head(3)
    answers = json.loads(ask_process.stdout)
    assert len(answers) == 3
    assert [answer["id"] for answer in answers] == expected.item_id.tolist()
    assert [answer["score"] for answer in answers] == pytest.approx(expected.score.tolist(), abs=1e-4)


@pytest.mark.parametrize("module_name", SLOW_MODULES)
def test_ask_does_not_import_slow_module(ask_process, module_name):
    imported_modules = ask_process.stderr.split()
    assert "hvacf.serving.search.engine" in imported_modules
    assert module_name not in imported_modules


def test_query_that_loads_the_image_encoder_exits_without_leak_report():
    script = (
        "from hvacf.cli.search import _reduce_garbage_collection; _reduce_garbage_collection(); "
        "import hvacf.serving.search.images"
    )
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert "nanobind" not in process.stderr
