import os
import signal
import socket
import subprocess
import time
from contextlib import contextmanager

import boto3
import pytest

from tests.support import BIN_DIRECTORY, find_free_port


def wait_for_port(port):
    for _ in range(600):
        with socket.socket() as client:
            if client.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.1)
    raise TimeoutError(f"nothing listens on port {port}")


@pytest.fixture(scope="session")
def run_server():
    """A context manager that starts a command, waits until its port is open, and terminates its process group."""

    @contextmanager
    def run_server(command, port, log_file, **environment):
        with open(log_file, "w") as output:
            process = subprocess.Popen(
                command, stdout=output, stderr=output, env=os.environ | environment, start_new_session=True
            )
        try:
            wait_for_port(port)
            yield
        finally:
            os.killpg(process.pid, signal.SIGTERM)
            process.wait(60)

    return run_server


@pytest.fixture(scope="module")
def s3_server(run_server, tmp_path_factory):
    """A local S3 server with the bucket `bucket`. The AWS variables point to it."""
    port = find_free_port()
    command = [BIN_DIRECTORY / "moto_server", "--host", "127.0.0.1", "--port", str(port)]
    with run_server(command, port, tmp_path_factory.mktemp("s3") / "log"), pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
        patch.setenv("AWS_REGION", "us-east-1")
        patch.setenv("AWS_ACCESS_KEY_ID", "test")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "the-test-secret")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        boto3.client("s3").create_bucket(Bucket="bucket")
        yield
