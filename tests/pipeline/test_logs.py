"""Each test runs a new interpreter, since pytest installs its own log handlers."""

import re
import subprocess
import sys

PREAMBLE = """
import contextlib, logging, sys
from hvacf.pipeline.logs import configure_logging
logger = logging.getLogger("hvacf.example")
"""
LOG_LINE = r"[\d-]+ [\d:,]+ INFO hvacf\.example: message\n"


def run_script(*lines):
    script = PREAMBLE + "\n".join(lines)
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)


def test_record_is_written_once_despite_repeated_calls_and_later_root_handler():
    process = run_script(
        "configure_logging()", "configure_logging()", "logging.basicConfig()", "logger.info('message')"
    )
    assert re.fullmatch(LOG_LINE, process.stderr)


def test_handler_follows_redirected_stderr():
    process = run_script("configure_logging()", "with contextlib.redirect_stderr(sys.stdout): logger.info('message')")
    assert re.fullmatch(LOG_LINE, process.stdout)
    assert process.stderr == ""


def test_application_configuration_is_unchanged():
    process = run_script(
        "logging.basicConfig(format='application: %(message)s')",
        "configure_logging()",
        "logger.info('below the level')",
        "logger.warning('message')",
    )
    assert process.stderr == "application: message\n"
