"""An HVACF epoch against the literal transcription, as in the paper and with larger batches and fewer features."""

import statistics
import time

import numpy as np
import torch

from benchmarks.amazon_women import generate_amazon_women
from benchmarks.literal import LiteralHvacf
from benchmarks.timing import THREAD_COUNTS, time_call
from hvacf.config import load_settings
from hvacf.data.dataset import Dataset
from hvacf.models.hvacf import Hvacf
from hvacf.training.trainer import Trainer

BATCH_SIZE = 512
NEIGHBOUR_COUNT = 32
WARMUP_STEP_COUNT = 2
TIMED_STEP_COUNT = 20
FAST_OVERRIDES = (
    "model.batch_size=4096",
    "model.min_steps=32",
    "model.learning_rate=0.002",
    "model.photo_dimensions=64",
)


def sample_literal_batch(rng: np.random.Generator, dataset: Dataset) -> list[np.ndarray]:
    """Return the users, positives, negatives and neighbours, padded with -1, of a random batch of `dataset`."""
    interactions = dataset.users.interactions
    interaction_indices = rng.choice(len(interactions.item_indices), BATCH_SIZE)
    users = interactions.user_indices[interaction_indices]
    positives = interactions.item_indices[interaction_indices]
    neighbours = np.full((BATCH_SIZE, NEIGHBOUR_COUNT), -1)
    for row, user, positive in zip(neighbours, users, positives, strict=True):
        history = interactions.item_indices[interactions.offsets[user] : interactions.offsets[user + 1]]
        other_items = rng.permutation(history[history != positive])[:NEIGHBOUR_COUNT]
        row[: len(other_items)] = other_items
    negatives = rng.integers(len(dataset.items), size=BATCH_SIZE)
    return [users, positives, negatives, neighbours]


def measure_literal_throughput(dataset: Dataset, device: str = "cpu") -> float:
    """Return the literal transcription's triplets per second on `dataset` and `device`, without batch sampling.

    Only TIMED_STEP_COUNT steps are timed, because a whole epoch takes minutes.
    """
    rng = np.random.default_rng(0)
    assert dataset.items.images
    features = torch.as_tensor(dataset.items.images.features, device=device)
    model = LiteralHvacf(len(dataset.users), features).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.001, weight_decay=0.01)
    step_seconds = []
    for _ in range(WARMUP_STEP_COUNT + TIMED_STEP_COUNT):
        batch = [torch.as_tensor(array, device=device) for array in sample_literal_batch(rng, dataset)]
        start_time = time.perf_counter()
        optimizer.zero_grad()
        model.compute_loss(*batch).backward()
        optimizer.step()
        torch.get_device_module(device).synchronize()
        step_seconds.append(time.perf_counter() - start_time)
    return BATCH_SIZE / statistics.median(step_seconds[WARMUP_STEP_COUNT:])


def measure_epoch_throughput(dataset: Dataset, *overrides: str) -> float:
    """Return our triplets per second over an epoch on `dataset` with `overrides`, with shuffling and negatives."""
    trainer = Trainer(Hvacf, dataset, load_settings(overrides=["model.name=hvacf", "train.device=cpu", *overrides]))
    return len(dataset.users.interactions.item_indices) / time_call(trainer.run_epoch)


def run_benchmark() -> None:
    """Print both throughputs at Amazon Women's size, on one thread and on all cores."""
    dataset = generate_amazon_women(with_images=True)
    for thread_count in THREAD_COUNTS:
        torch.set_num_threads(thread_count)
        literal_throughput = measure_literal_throughput(dataset)
        for overrides in ((), FAST_OVERRIDES):
            throughput = measure_epoch_throughput(dataset, *overrides)
            print(
                f"{thread_count} thread(s), {overrides}: {throughput:,.0f} triplets/s, "
                f"literal {literal_throughput:,.0f}: {throughput / literal_throughput:.1f}x"
            )
