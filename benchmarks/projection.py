"""HVACF's test AUC on the study's split, at the paper's settings and at the fast ones that `training` times."""

from pathlib import Path

from benchmarks.public_datasets import read_dataset
from benchmarks.simulated_events import build_simulated_dataset
from benchmarks.training import FAST_OVERRIDES
from hvacf.config import Settings, load_settings
from hvacf.study.results import TrialResult
from hvacf.study.split import TemporalSplit
from hvacf.study.trial import Trial

SEED_COUNT = 2


def run_benchmark(data_directory: Path) -> None:
    """Print the AUC for each seed, on amazon-clothing and on simulated events over the images in `data_directory`."""
    datasets = {
        "amazon-clothing": read_dataset(data_directory, "amazon-clothing"),
        "simulated": build_simulated_dataset(data_directory / "clothing-photos"),
    }
    for dataset_name, dataset in datasets.items():
        split = TemporalSplit.from_dataset(dataset, "global", validation_user_count=8000, seed=0)
        for overrides in ((), FAST_OVERRIDES):
            model_settings = load_settings(overrides=["model.name=hvacf", *overrides]).model
            outcomes = [Trial(model_settings, seed).evaluate_model(split, Settings()) for seed in range(SEED_COUNT)]
            aucs = [f"{outcome.auc:.4f}" if isinstance(outcome, TrialResult) else "diverged" for outcome in outcomes]
            print(f"{dataset_name}, {overrides}: AUC {', '.join(aucs)}", flush=True)
