"""Distributed training with real worker processes, under both engines."""

import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import psutil
import pytest

from hvacf import HvacfError
from hvacf.config import load_settings
from hvacf.data.dataset import Dataset, Triplets
from hvacf.data.interactions import InteractionCounts
from hvacf.distributed import LOCAL_COMMUNICATOR, LocalCommunicator
from hvacf.models.factory import MODEL_CLASSES
from hvacf.pipeline.ingest.stage import run_ingest
from hvacf.pipeline.spark.launcher import run_on_executors
from hvacf.pipeline.train import run_train
from hvacf.pipeline.triplets import run_triplets
from hvacf.sources.paths import InputPaths
from hvacf.training.loader import read_shard
from hvacf.training.model_selection import ModelSelector
from hvacf.training.trainer import Trainer
from tests.datasets import create_dataset
from tests.support import BIN_DIRECTORY, create_context, read_table, run_command

RUN_DATE = "2025-05-01"
ENGINES = ["horovod", "torch"]
CHECKPOINT_TIMEOUT_SECONDS = 300


@pytest.fixture(scope="module")
def warehouse_directory(spark, synthetic_dataset, tmp_path_factory):
    """A warehouse with the triplets of RUN_DATE in two files."""
    directory = tmp_path_factory.mktemp("workers")
    paths = InputPaths(**synthetic_dataset.write_files(directory, with_images=False))
    warehouse_directory = directory / "warehouse"
    run_ingest(create_context(warehouse_directory, RUN_DATE), paths)
    run_triplets(create_context(warehouse_directory, RUN_DATE, "train.workers=2"))
    return warehouse_directory


def create_random_dataset():
    """Return 200 users and 60 items, in which user n interacts only with items congruent to n modulo 3."""
    rng = np.random.default_rng(0)
    baskets = [rng.choice(20, rng.integers(1, 12), replace=False) * 3 + user % 3 for user in range(200)]
    age_days = rng.random(sum(map(len, baskets))) * 100
    features = rng.random((60, 8), np.float32)
    item_attributes = [{"kind": "abc"[item % 3]} for item in range(60)]
    return create_dataset(baskets, 60, features, age_days, item_attributes=item_attributes)


def assert_states_close(state, expected_state, tolerance):
    assert state.keys() == expected_state.keys()
    for name, expected in expected_state.items():
        np.testing.assert_allclose(state[name], expected, atol=tolerance, rtol=tolerance, err_msg=name)


def select_moments(state):
    return {name: array for name, array in state.items() if name.startswith("moments.")}


@pytest.mark.parametrize("engine", ENGINES)
def test_two_workers_match_one_worker_even_with_empty_shard(spark, engine):
    dataset = create_random_dataset()

    # These are closures so that they are pickled by value: the workers cannot import this module.
    def create_shard(communicator, split_user_index):
        """Return this worker's shard. Of two workers, rank 1 has the users from `split_user_index` on."""
        interactions = dataset.users.interactions
        if communicator.world_size > 1:
            owner_ranks = np.where(interactions.user_indices < split_user_index, 0, 1)
            interactions = interactions.filter_interactions(owner_ranks == communicator.rank)
        counts = InteractionCounts.from_interactions(interactions, len(dataset.items), communicator)
        return Dataset(replace(dataset.users, interactions=interactions), replace(dataset.items, counts=counts))

    def fit_all_models(communicator):
        results = []
        for model_name, model_class in MODEL_CLASSES.items():
            settings = load_settings(overrides=[f"model.name={model_name}", "model.max_epochs=2", "model.min_steps=4"])
            for split_user_index in (50, 200):
                shard = create_shard(communicator, split_user_index)
                trainer = Trainer(model_class, shard, settings, communicator=communicator)
                trainer.run_step(next(iter(trainer.sample_batches(0))))
                triplets = Triplets(shard, None, shard.users.interactions.age_days < 10)
                fit = ModelSelector(settings, communicator=communicator).fit_model(triplets)
                states = communicator.all_gather_object(trainer.get_state())
                results.append({"states": states, "losses": fit.losses, "auc": fit.validation.model.auc})
        return results

    train_settings = load_settings(overrides=["train.workers=2", f"train.engine={engine}"]).train
    results = run_on_executors(spark, train_settings, fit_all_models)
    assert len(results) == 2 * len(MODEL_CLASSES)
    for result, expected in zip(results, fit_all_models(LOCAL_COMMUNICATOR), strict=True):
        state, other_worker_state = result["states"]
        (expected_state,) = expected["states"]
        assert_states_close(state, other_worker_state, tolerance=0)
        # Adam's first step divides a gradient by its magnitude, which amplifies round-off in the weights only.
        assert_states_close(select_moments(state), select_moments(expected_state), tolerance=1e-4)
        errors = np.concatenate([np.abs(state[name] - expected_state[name]).ravel() for name in state])
        assert np.mean(errors < 1e-5) > 0.999
        assert result["losses"] == pytest.approx(expected["losses"], rel=1e-3)
        assert result["auc"] == pytest.approx(expected["auc"], abs=0.005)


def read_shards(warehouse_directory, reader):
    """Return the shards of three workers, which is one more than there are files."""
    context = create_context(warehouse_directory, RUN_DATE)
    shards = []
    for rank in range(3):
        communicator = LocalCommunicator()
        communicator.rank = rank
        communicator.world_size = 3
        shards.append(read_shard(context.warehouse, context.run_date, reader, communicator))
    return shards


def test_petastorm_reader_matches_arrow_reader(warehouse_directory):
    expected_shards = read_shards(warehouse_directory, "arrow")
    assert len(expected_shards[0]) > 0
    for shard, expected in zip(read_shards(warehouse_directory, "petastorm"), expected_shards, strict=True):
        assert shard.equals(expected)


def test_shards_partition_triplets_by_user(warehouse_directory):
    shards = read_shards(warehouse_directory, "arrow")
    triplets = read_table(warehouse_directory, "triplets")
    assert len(shards[0]) > 0
    assert len(shards[1]) > 0
    assert len(shards[2]) == 0
    assert sum(map(len, shards)) == len(triplets)
    assert sum(len(shard["user_index"].unique()) for shard in shards) == triplets.user_index.nunique()


def find_worker_processes():
    """Return the descendants of this process that are training workers of either engine."""
    workers = []
    for process in psutil.Process().children(recursive=True):
        try:
            if re.search(r"gloo_exec_fn|train\.py", " ".join(process.cmdline())) and not process.children():
                workers.append(process)
        except psutil.Error:
            continue
    return workers


def kill_worker_after_first_checkpoint(warehouse_directory):
    deadline = time.monotonic() + CHECKPOINT_TIMEOUT_SECONDS
    while time.monotonic() < deadline and not any(warehouse_directory.glob("checkpoints/*/*/final.safetensors")):
        time.sleep(0.1)
    find_worker_processes()[-1].kill()


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")  # Horovod cancels its Spark job
def test_killed_worker_fails_stage_and_retry_resumes(warehouse_directory, engine):
    overrides = ["train.epochs=12", "model.name=hvacf", "model.min_steps=100"]
    context = create_context(warehouse_directory, RUN_DATE, *overrides, "train.workers=2", f"train.engine={engine}")
    with ThreadPoolExecutor(1) as executor:
        kill_future = executor.submit(kill_worker_after_first_checkpoint, warehouse_directory)
        with pytest.raises(HvacfError, match="a training worker failed"):
            run_train(context)
        kill_future.result()
    retry_result = run_train(create_context(warehouse_directory, RUN_DATE, *overrides))
    expected = run_train(create_context(warehouse_directory, RUN_DATE, *overrides))
    assert 0 < retry_result.resumed_epoch_count < 12
    assert expected.resumed_epoch_count == 0
    assert retry_result.losses == pytest.approx(expected.losses, rel=1e-3)


def test_horovodrun_trains_on_two_shards_and_records_one_result(warehouse_directory):
    previous_row_count = len(read_table(warehouse_directory, "stage_log"))
    launcher = [BIN_DIRECTORY / "horovodrun", "-np", "2", "--gloo", "--network-interfaces", "lo"]
    command = [BIN_DIRECTORY / "hvacf", "train", "--warehouse", warehouse_directory, "--set", "train.epochs=1"]
    run_command(*launcher, *command)
    new_details = read_table(warehouse_directory, "stage_log", "finished_at").details.tolist()[previous_row_count:]
    assert len(new_details) == 1
    shard_row_counts = json.loads(new_details[0])["shard_rows"]
    assert len(shard_row_counts) == 2
    assert min(shard_row_counts) >= 10
