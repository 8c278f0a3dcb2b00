"""Launches training workers on Spark's executors, through Horovod or TorchDistributor."""

import io
import logging
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO

from pyspark.sql import SparkSession

from hvacf.config.settings import TrainSettings
from hvacf.distributed import Communicator
from hvacf.errors import HvacfError
from hvacf.pipeline.logs import configure_logging
from hvacf.pipeline.spark.session import SPARK_LOG, is_local_master, redirect_output
from hvacf.training.backends import HorovodCommunicator, TorchCommunicator

logger = logging.getLogger(__name__)

WORKER_LOG = SPARK_LOG.with_name("workers.log")
LOG_RECORD_MARKER = " INFO hvacf."  # distinguishes hvacf's records from the rest of a worker's output

type WorkerFunction[T] = Callable[[Communicator], T]


def run_on_executors[T](spark: SparkSession, settings: TrainSettings, function: WorkerFunction[T]) -> T:
    """Call `function` on each of `settings.workers` workers started by `spark`, and return the result of rank 0."""
    if is_local_master(spark) and settings.workers > spark.sparkContext.defaultParallelism:
        raise HvacfError(f"train.workers={settings.workers} needs as many Spark cores: set spark.master=local[N]")
    launch_workers = _launch_with_horovod if settings.engine == "horovod" else _launch_with_torch
    try:
        with _capture_worker_output():
            result = launch_workers(spark, settings, function)
    except Exception as error:
        raise HvacfError(f"a training worker failed (see {WORKER_LOG}); a retry resumes from the last epoch") from error
    if isinstance(result, HvacfError):
        raise result
    return result


class _WorkerOutputStream(io.TextIOWrapper):
    """Writes to file descriptor 2, and copies hvacf's log records to `driver_log` if the driver is logging."""

    def __init__(self, driver_log: TextIO) -> None:
        super().__init__(io.FileIO(2, "w", closefd=False), "utf-8", write_through=True)
        self._driver_log = driver_log

    def write(self, text: str) -> int:
        if LOG_RECORD_MARKER in text and logger.isEnabledFor(logging.INFO):
            print(text.rstrip("\n"), file=self._driver_log, flush=True)
        return super().write(text)


@contextmanager
def _capture_worker_output() -> Iterator[None]:
    """Send all output to WORKER_LOG. Both launchers forward workers' lines to `sys.stdout` or `sys.stderr`."""
    with open(os.dup(2), "w") as driver_log, redirect_output(WORKER_LOG):
        stream = _WorkerOutputStream(driver_log)
        with redirect_stdout(stream), redirect_stderr(stream):
            yield


def _launch_with_horovod[T](spark: SparkSession, settings: TrainSettings, function: WorkerFunction[T]) -> Any:
    import horovod.spark

    is_on_loopback = spark.conf.get("spark.driver.host") in ("127.0.0.1", "localhost")
    results = horovod.spark.run(
        _run_horovod_worker,
        (settings, function),
        num_proc=settings.workers,
        use_gloo=True,
        nics=["lo"] if is_on_loopback else None,
        stdout=sys.stdout,  # by default, workers' output stays on the executors
        stderr=sys.stderr,
    )
    return results[0]


def _run_horovod_worker[T](settings: TrainSettings, function: WorkerFunction[T]) -> T | HvacfError:
    from horovod.spark.task import get_available_devices

    assigned_gpus = get_available_devices()
    gpu_index = int(assigned_gpus[0]) if assigned_gpus else None
    return _call_on_worker(function, HorovodCommunicator(settings, gpu_index))


def _launch_with_torch[T](spark: SparkSession, settings: TrainSettings, function: WorkerFunction[T]) -> Any:
    from pyspark.ml.torch.distributor import TorchDistributor

    is_local = is_local_master(spark)
    assigns_gpus = spark.conf.get("spark.task.resource.gpu.amount", None) is not None
    distributor = TorchDistributor(settings.workers, local_mode=is_local, use_gpu=assigns_gpus and not is_local)
    distributor.logger.setLevel(logging.WARNING)
    return distributor.run(_run_torch_worker, settings, function)


def _run_torch_worker[T](settings: TrainSettings, function: WorkerFunction[T]) -> T | HvacfError:
    with TorchCommunicator(settings) as communicator:
        return _call_on_worker(function, communicator)


def _call_on_worker[T](function: WorkerFunction[T], communicator: Communicator) -> T | HvacfError:
    """Return an HvacfError in place of raising it, since a launcher reports only exit codes."""
    configure_logging()
    try:
        return function(communicator)
    except HvacfError as error:
        traceback.print_exc()
        return error
