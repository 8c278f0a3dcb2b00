"""`python -m hvacf.pipeline.spark.class_archive` builds the class data sharing archive for the embedded JVM.

A JVM that maps it neither parses nor verifies Spark's classes, which saves each command several seconds.
"""

import tempfile
from pathlib import Path

from pyspark import SparkContext

from hvacf.config import load_settings
from hvacf.pipeline.context import RunContext
from hvacf.pipeline.runner import run_pipeline
from hvacf.pipeline.spark.session import CLASS_ARCHIVE, JAVA_OPTIONS
from hvacf.sources.paths import InputPaths
from hvacf.sources.synthetic.generator import generate_dataset
from hvacf.warehouse.warehouse import Warehouse


def build_class_archive() -> None:
    """Write CLASS_ARCHIVE with the classes that a small run loads. Spark cannot be used in this process afterwards."""
    CLASS_ARCHIVE.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CLASS_ARCHIVE.parent) as temp_directory:
        directory = Path(temp_directory)
        new_archive = directory / CLASS_ARCHIVE.name
        settings = load_settings(overrides=["model.name=trending"])
        java_options = (*JAVA_OPTIONS, f'-XX:ArchiveClassesAtExit="{new_archive}"')
        settings.spark.conf["spark.driver.extraJavaOptions"] = " ".join(java_options)
        paths = generate_dataset(user_count=100).write_files(directory, with_images=False)
        warehouse = Warehouse.from_uri(str(directory / "warehouse"))
        run_pipeline(RunContext(warehouse, settings, is_complete=True), InputPaths(**paths))

        # The JVM writes the archive as it exits, which it does when its standard input closes.
        SparkContext.getOrCreate().stop()
        SparkContext._gateway.proc.communicate()  # type: ignore[union-attr]
        new_archive.replace(CLASS_ARCHIVE)


if __name__ == "__main__":
    build_class_archive()
