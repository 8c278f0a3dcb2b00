"""The Spark session: embedded by default, or the one that spark-submit started."""

import os
import re
import shutil
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

from py4j.protocol import Py4JError
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from hvacf.config import Settings
from hvacf.config.settings import SparkSettings
from hvacf.errors import HvacfError

SPARK_LOG = Path(os.getenv("XDG_CACHE_HOME", "~/.cache")).expanduser() / "hvacf" / "spark.log"
CLASS_ARCHIVE = Path(sys.prefix) / "share" / "hvacf" / "spark.jsa"  # see class_archive.py
SHUFFLE_PARTITIONS_KEY = "spark.sql.shuffle.partitions"
OWNER_KEY = "spark.hvacf.ownsSession"
MIN_JIT_BYTES = 25_000_000  # with less data, Java's optimizing compiler costs more time than it saves
MAX_CAUSE_LENGTH = 300

# For the embedded JVM only: spark-submit starts its own.
JAVA_OPTIONS = (
    "-XX:+UseParallelGC",
    "-XX:InitialRAMPercentage=10",  # growing the heap takes full collections; spark.memory still caps it
    # Spark checks indices and nulls itself before it reads an Arrow value.
    "-Darrow.enable_unsafe_memory_access=true",
    "-Darrow.enable_null_check_for_get=false",
)
SMALL_DATA_JIT_OPTIONS = ("-XX:TieredStopAtLevel=1",)
# At the default thresholds, the optimizing compiler spends seconds on Spark's start-up and query planner.
LARGE_DATA_JIT_OPTIONS = (
    "-XX:Tier4InvocationThreshold=100000",
    "-XX:Tier4MinInvocationThreshold=20000",
    "-XX:Tier4CompileThreshold=200000",
    "-XX:Tier4BackEdgeThreshold=200000",
)

REQUIRED_CONF = {
    "spark.sql.execution.arrow.maxRecordsPerBatch": "4096",
    "spark.sql.execution.arrow.maxBytesPerBatch": str(2**31 - 1),  # any other value measures the batch after each row
    "spark.sql.optimizer.canChangeCachedPlanOutputPartitioning": "true",
    "spark.sql.legacy.timeParserPolicy": "CORRECTED",
    "spark.sql.codegen.hugeMethodLimit": "8000",  # Java interprets a larger method, however often it runs
    "spark.sql.icu.caseMappings.enabled": "false",  # loading ICU's tables takes seconds
    "spark.sql.inMemoryColumnarStorage.compressed": "false",  # choosing a codec takes longer than caching the rows
    "spark.sql.sources.parallelPartitionDiscovery.parallelism": "16",  # the default is a task for each file
}

S3A_PACKAGE = "org.apache.hadoop:hadoop-aws:3.5.0"  # the version of the Hadoop that pyspark ships
S3A_CLASS = "org.apache.hadoop.fs.s3a.S3AFileSystem"

# Delta's Spark connector. It doubles Spark's startup time, so it is loaded only for an input that needs it.
DELTA_PACKAGE = f"io.delta:delta-spark_4.3_2.13:{version('delta-spark')}"
DELTA_CONF = {
    "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
    "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
    "spark.databricks.delta.snapshotPartitions": "1",  # the logs are small; the default is 50 tasks per read
}


def get_spark_session(
    settings: Settings, use_s3: bool = False, data_bytes: int = 0, use_delta: bool = False
) -> SparkSession:
    """Return a session in the time zone of `settings`, started on first use.

    If the calling application has its own session, the result is a clone of it, so its configuration is not changed.
    A new session loads the S3A file system if `use_s3` and Delta's connector if `use_delta`, and its JVM is tuned for
    `data_bytes` of input.
    """
    # The tasks exchange Arrow batches, never pandas frames.
    warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas", FutureWarning)
    spark = SparkSession.getActiveSession() or _start_session(settings.spark, use_s3, data_bytes, use_delta)
    if spark.conf.get(OWNER_KEY, None) is None:
        spark = SparkSession(spark.sparkContext, spark._jsparkSession.cloneSession(), REQUIRED_CONF)
    spark.conf.set("spark.sql.session.timeZone", settings.timezone)
    return spark


def is_local_master(spark: SparkSession) -> bool:
    """Return whether `spark` runs its tasks on the driver's host, without a cluster."""
    return str(spark.sparkContext.master).startswith("local")


def has_delta_connector(spark: SparkSession) -> bool:
    """Return whether `spark` was started with Delta's connector."""
    return DELTA_CONF["spark.sql.extensions"] in str(spark.conf.get("spark.sql.extensions", ""))


def find_java() -> str:
    """Return the path of the `java` executable in JAVA_HOME, or on PATH if that variable is unset."""
    java_home = os.getenv("JAVA_HOME")
    java_path = shutil.which("java", path=f"{java_home}/bin" if java_home else None)
    if not java_path:
        raise HvacfError("hvacf needs Java 25 or later: sudo apt-get install openjdk-25-jre-headless")
    return java_path


@contextmanager
def redirect_output(log_file: Path) -> Iterator[None]:
    """Point file descriptors 1 and 2 at `log_file`. A process started inside the block keeps writing there."""
    log_file.parent.mkdir(parents=True, exist_ok=True)
    sys.stdout.flush()
    saved_descriptors = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    with log_file.open("w") as log_stream:
        try:
            for descriptor in saved_descriptors:
                os.dup2(log_stream.fileno(), descriptor)
            yield
        finally:
            sys.stdout.flush()
            for descriptor, saved_descriptor in saved_descriptors.items():
                os.dup2(saved_descriptor, descriptor)
                os.close(saved_descriptor)


@contextmanager
def translate_spark_errors() -> Iterator[None]:
    """Raise a Spark failure as a one-line HvacfError, keeping the message of an HvacfError raised in a task."""
    try:
        yield
    except (PySparkException, Py4JError) as error:
        # A task's exception reaches the driver only as traceback text.
        traceback_text = str(error).strip()
        if task_error := re.search(rf"{HvacfError.__name__}: (.*)", traceback_text):
            raise HvacfError(task_error[1]) from None
        causes = re.findall(r"^(?:Caused by: |: )?([\w.]+(?:Error|Exception): .*)", traceback_text, re.MULTILINE)
        root_cause = causes[-1] if causes else traceback_text.partition("\n")[0]
        raise HvacfError(f"Spark failed: {root_cause[:MAX_CAUSE_LENGTH]} (see {SPARK_LOG})") from error


def _start_session(settings: SparkSettings, use_s3: bool, data_bytes: int, use_delta: bool) -> SparkSession:
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    builder = SparkSession.builder.appName("hvacf").config(map=_build_conf(settings, use_s3, data_bytes, use_delta))
    try:
        with redirect_output(SPARK_LOG):
            spark = builder.getOrCreate()
    except (PySparkException, Py4JError) as error:
        requirements = "Java 25 or later"
        if use_s3 or use_delta:
            requirements += ", and Maven Central or the setting spark.jars"
        raise HvacfError(f"Spark did not start (it needs {requirements}); see {SPARK_LOG}") from error

    spark.conf.set(OWNER_KEY, True)
    if use_s3 and not spark._jvm.org.apache.spark.util.Utils.classIsLoadable(S3A_CLASS):  # type: ignore[union-attr]
        raise HvacfError(f"Spark lacks jars: give spark-submit --packages {S3A_PACKAGE}, or check spark.jars")
    if is_local_master(spark) and not spark.sparkContext.getConf().contains(SHUFFLE_PARTITIONS_KEY):
        spark.conf.set(SHUFFLE_PARTITIONS_KEY, 4 * spark.sparkContext.defaultParallelism)
    return spark


def _build_conf(settings: SparkSettings, use_s3: bool, data_bytes: int, use_delta: bool) -> dict[str, Any]:
    conf: dict[str, Any] = dict(REQUIRED_CONF)
    conf["spark.python.sql.dataFrameDebugging.enabled"] = False  # it adds several calls to the JVM to each expression
    if use_s3:
        conf |= _build_s3_conf()
    if "PYSPARK_GATEWAY_PORT" not in os.environ:  # otherwise spark-submit has already started the JVM
        find_java()
        conf |= _build_embedded_conf(settings, use_s3, data_bytes, use_delta)
    if settings.master:
        conf["spark.master"] = settings.master
    return {**conf, **settings.conf}


def _build_s3_conf() -> dict[str, str]:
    """Return the driver's endpoint and region, for the JVM and for executors' Python. Credentials are never passed."""
    conf = {
        f"spark.executorEnv.{name}": os.environ[name]
        for name in ("AWS_ENDPOINT_URL", "AWS_REGION")
        if name in os.environ
    }
    if endpoint := os.getenv("AWS_ENDPOINT_URL"):
        conf["spark.hadoop.fs.s3a.endpoint"] = endpoint
        conf["spark.hadoop.fs.s3a.path.style.access"] = "true"
    if region := os.getenv("AWS_REGION"):
        conf["spark.hadoop.fs.s3a.endpoint.region"] = region
    return conf


def _build_embedded_conf(
    settings: SparkSettings, use_s3: bool, data_bytes: int, use_delta: bool
) -> dict[str, str | bool]:
    jit_options = LARGE_DATA_JIT_OPTIONS if data_bytes >= MIN_JIT_BYTES else SMALL_DATA_JIT_OPTIONS
    java_options = [*JAVA_OPTIONS, *jit_options]
    if CLASS_ARCHIVE.exists():
        java_options.append(f'-XX:SharedArchiveFile="{CLASS_ARCHIVE}"')  # ignored if Java or Spark has changed
    conf: dict[str, str | bool] = {
        "spark.master": "local[*]",
        "spark.driver.memory": settings.memory,
        "spark.driver.maxResultSize": "0",
        "spark.driver.extraJavaOptions": " ".join(java_options),
        "spark.ui.enabled": False,
        "spark.ui.showConsoleProgress": False,
    }
    if settings.jars:
        conf["spark.jars"] = ",".join(settings.jars)
    else:
        packages = {S3A_PACKAGE: use_s3, DELTA_PACKAGE: use_delta}
        conf["spark.jars.packages"] = ",".join(package for package, is_used in packages.items() if is_used)
    if use_delta and (not settings.jars or any("delta-spark" in jar for jar in settings.jars)):
        conf |= DELTA_CONF
    if settings.repositories:
        conf["spark.jars.repositories"] = ",".join(settings.repositories)
    if (settings.master or "local").startswith("local"):
        conf["spark.driver.host"] = "127.0.0.1"
        conf["spark.driver.bindAddress"] = "127.0.0.1"
    return conf
