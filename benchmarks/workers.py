"""Two Horovod workers against one on amazon-clothing, with one core each: accuracy, speed and bytes sent."""

import statistics
import tempfile
from dataclasses import replace
from functools import partial
from itertools import islice, product
from pathlib import Path

import torch
from pyspark import cloudpickle

import benchmarks
from benchmarks.holdout import HoldoutEvaluator
from benchmarks.nights import run_at_cutoff
from benchmarks.timing import measure_median_seconds
from hvacf.config import Settings, load_settings
from hvacf.data.dataset import Dataset
from hvacf.distributed import LOCAL_COMMUNICATOR, Communicator
from hvacf.models.factory import MODEL_CLASSES
from hvacf.pipeline.spark.launcher import run_on_executors
from hvacf.pipeline.spark.session import get_spark_session
from hvacf.training.gradient_sync import pack_gradients, pop_gradient
from hvacf.training.trainer import Trainer

DATASET_NAME = "amazon-clothing"
MODEL_NAMES = ("hvacf-plus", "hvacf")
GLOBAL_BATCH_SIZES = (8192, 32768)


def create_trainer(dataset: Dataset, communicator: Communicator, model_name: str, batch_size: int) -> Trainer:
    """Return a trainer of `model_name` with a global `batch_size`, on the shard of `dataset` for `communicator`."""
    interactions = dataset.users.interactions
    shard_mask = interactions.user_indices % communicator.world_size == communicator.rank
    users = replace(dataset.users, interactions=interactions.filter_interactions(shard_mask))
    model_override = f"model={{name='{model_name}', batch_size={batch_size}, min_steps=1}}"
    settings = load_settings(overrides=[model_override, "train.device=cpu"])
    return Trainer(MODEL_CLASSES[model_name], Dataset(users, dataset.items), settings, communicator=communicator)


def measure_epoch_seconds(dataset: Dataset, communicator: Communicator) -> dict[tuple[str, int], float]:
    """Return the median epoch time on `dataset` among the workers of `communicator`, by model name and batch size."""
    torch.set_num_threads(1)
    epoch_seconds = {}
    for model_name, batch_size in product(MODEL_NAMES, GLOBAL_BATCH_SIZES):
        trainer = create_trainer(dataset, communicator, model_name, batch_size)
        epoch_seconds[model_name, batch_size] = measure_median_seconds(trainer.run_epoch, 3, warmup_count=1)
    return epoch_seconds


def measure_gradient_megabytes(dataset: Dataset, model_name: str, batch_size: int) -> float:
    """Return the mean size of the gradients that a worker sends in a step of `model_name` on `batch_size` rows."""
    trainer = create_trainer(dataset, LOCAL_COMMUNICATOR, model_name, batch_size)
    byte_counts = []
    for batch in islice(trainer.sample_batches(0), 10):
        trainer.model.compute_loss(batch).backward()
        gradients = [pop_gradient(parameter) for parameter in trainer.optimizer.parameters]
        byte_counts.append(pack_gradients(gradients).nbytes)
    return statistics.mean(byte_counts) / 1e6


def compare_epoch_seconds(dataset: Dataset) -> None:
    """Print the epoch time on `dataset` with one worker and with two."""
    cloudpickle.register_pickle_by_value(benchmarks)  # the workers cannot import this package
    train_settings = load_settings(overrides=["train.workers=2"]).train
    spark = get_spark_session(Settings())
    distributed_results = run_on_executors(spark, train_settings, partial(measure_epoch_seconds, dataset))
    for (model_name, batch_size), local_seconds in measure_epoch_seconds(dataset, LOCAL_COMMUNICATOR).items():
        distributed_seconds = distributed_results[model_name, batch_size]
        print(
            f"{model_name}, global batch {batch_size}: an epoch in {local_seconds:.2f} s with one worker, "
            f"{distributed_seconds:.2f} s with two: {local_seconds / distributed_seconds:.2f}x"
        )


def run_benchmark(data_directory: Path) -> None:
    """Print the accuracy, epoch time and gradient size on amazon-clothing in `data_directory`."""
    evaluator = HoldoutEvaluator(data_directory, DATASET_NAME)
    for worker_count in (1, 2):
        with tempfile.TemporaryDirectory() as warehouse_uri:
            usage = run_at_cutoff(data_directory, DATASET_NAME, warehouse_uri, f"train.workers={worker_count}")
            print(f"{worker_count} worker(s): {evaluator.evaluate_warehouse(warehouse_uri)}; {usage}")
    compare_epoch_seconds(evaluator.dataset)
    for model_name, batch_size in product(MODEL_NAMES, (1024, 4096)):
        megabytes = measure_gradient_megabytes(evaluator.dataset, model_name, batch_size)
        print(f"{model_name}: a worker sends {megabytes:.1f} MB in a step of {batch_size} rows")
