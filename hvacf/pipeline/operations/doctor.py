"""Checks that this machine can run the pipeline, by exercising each dependency."""

import subprocess
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib.metadata import version
from importlib.util import find_spec
from typing import Literal

from hvacf.config import Settings
from hvacf.errors import HvacfError
from hvacf.pipeline.spark.session import find_java, get_spark_session, translate_spark_errors
from hvacf.pipeline.train import require_training_packages
from hvacf.vision.weights import find_weights, get_encoder_name
from hvacf.warehouse.warehouse import Warehouse

ABSENT_DETAILS = {"Horovod": "for several workers: make horovod", "GPU": "using the CPU", "Storage": "give --warehouse"}


@dataclass(frozen=True)
class CheckResult:
    """The outcome of one check. The status `absent` marks an optional component that the settings do not need."""

    name: str
    status: Literal["ok", "absent", "failed"]
    detail: str


def run_checks(settings: Settings, warehouse: Warehouse | None) -> Iterator[CheckResult]:
    """Yield the result of each check under `settings`. Storage is checked only if `warehouse` is given."""
    # A check returns a description of its component, or None if the component is absent.
    checks: dict[str, Callable[[], str | None]] = {
        "Java": _check_java,
        "Spark and jars": lambda: _check_spark(settings, warehouse),
        "Inception weights": lambda: get_encoder_name(find_weights(settings.features.weights)),
        "Horovod": lambda: _check_horovod(settings),
        "GPU": lambda: _check_gpu(settings),
        "Storage": lambda: _check_storage(warehouse) if warehouse else None,
    }
    for name, run_check in checks.items():
        try:
            detail = run_check()
        except (HvacfError, OSError, ImportError) as error:
            yield CheckResult(name, "failed", str(error))
        else:
            yield CheckResult(name, "ok", detail) if detail else CheckResult(name, "absent", ABSENT_DETAILS[name])


def _check_java() -> str:
    process = subprocess.run([find_java(), "-version"], capture_output=True, text=True)
    return process.stderr.partition("\n")[0]


@translate_spark_errors()
def _check_spark(settings: Settings, warehouse: Warehouse | None) -> str:
    use_s3 = warehouse is not None and not warehouse.root.is_local
    spark = get_spark_session(settings, use_s3)
    # In a task, so that the executors' Python is checked too.
    executor_version = spark.sparkContext.parallelize([0], 1).map(lambda _: version("hvacf")).collect()[0]
    return f"Spark {spark.version} on {spark.sparkContext.master}; executors have hvacf {executor_version}"


def _check_horovod(settings: Settings) -> str | None:
    require_training_packages(settings.train)
    if not find_spec("horovod"):
        return None
    import horovod.torch as hvd

    backends = "NCCL and Gloo" if hvd.nccl_built() else "Gloo"
    return f"{version('horovod')}, with {backends}"


def _check_gpu(settings: Settings) -> str | None:
    import torch

    from hvacf.training.trainer import should_train_on_gpu

    if not should_train_on_gpu(settings.train.device):
        return None
    return f"{torch.cuda.device_count()} × {torch.cuda.get_device_name()}"


def _check_storage(warehouse: Warehouse) -> str:
    probe_file = warehouse.root / f".probe-{uuid.uuid4().hex}"
    with warehouse.lock_tables("doctor"):
        probe_file.write_bytes(b"probe")
        probe_file.read_bytes()
        probe_file.delete()
    return f"{warehouse.root} can be locked, written and read"
