"""A complete fit in two phases: validation selects the epoch count, then a new model trains that long on all data."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

import torch

from hvacf.config import Settings
from hvacf.data.arrays import ArrayDict, IndexArray
from hvacf.data.dataset import Dataset, Triplets
from hvacf.distributed import LOCAL_COMMUNICATOR, Communicator
from hvacf.errors import HvacfError
from hvacf.models.factory import MODEL_CLASSES
from hvacf.retrieval.embedders.base import Embedder
from hvacf.retrieval.evaluation import HALF_LIVES, ValidationSplit
from hvacf.retrieval.validation_report import BaselineComparison, EpochScores, ValidationReport
from hvacf.training.checkpoints import CheckpointStore
from hvacf.training.trainer import Trainer, should_train_on_gpu
from hvacf.training.warm_start import WarmStartWeights

logger = logging.getLogger(__name__)

# The phase names are stored: they name checkpoints and warm-start artifacts, and are keys in the stage's result.
VALIDATION_PHASE = "validation"
FINAL_PHASE = "final"
BEST_CHECKPOINT = "best"  # the embedder's arrays at the best validation score so far

# The `model` settings that default to 1 when the validation phase is warm-started.
WARM_START_SCHEDULE_FIELDS = {"min_epochs", "validate_every", "patience"}

ProgressTracker = Callable[[range, str], Iterable[int]]  # iterates over epochs, and shows progress under a description


def skip_progress(epochs: range, description: str) -> range:
    """Return `epochs` unchanged: the ProgressTracker that shows nothing and ignores `description`."""
    return epochs


@dataclass(frozen=True)
class FitResult:
    """The final model of a fit, and how it was trained."""

    embedder: Embedder
    half_life: float  # of the trending fallback, in days
    losses: list[float]  # one for each epoch of the final phase
    validation: ValidationReport | None
    weights: dict[str, WarmStartWeights]  # by phase, for later warm starts
    resumed_epoch_count: int  # restored from checkpoints, summed over the phases
    warm_started_phases: list[str]


class EpochSelection(NamedTuple):
    """The outcome of the validation phase."""

    trainer: Trainer  # after its last epoch, which may be later than the best
    scores: dict[int, float]  # by epoch count
    embedder: Embedder  # at the best score, with `tuned_arrays` applied
    tuned_arrays: ArrayDict


class EvaluationSchedule(NamedTuple):
    """When the validation phase scores the model, and when it stops."""

    epoch_counts: list[int]  # ascending; the model is scored after each
    early_stopping_epochs: int  # training stops this many epochs after the best score


@dataclass
class ModelSelector:
    """Runs one fit of the model in `settings`, as one worker of `communicator`.

    Each phase resumes from `checkpoints`, or else is warm-started from `previous_weights`, where possible.
    """

    settings: Settings
    checkpoints: CheckpointStore = field(default_factory=CheckpointStore)
    previous_weights: Sequence[WarmStartWeights] = ()
    track_progress: ProgressTracker = skip_progress
    communicator: Communicator = LOCAL_COMMUNICATOR
    _resumed_epoch_counts: dict[str, int] = field(default_factory=dict, init=False)  # by phase
    _warm_started_phases: set[str] = field(default_factory=set, init=False)

    def fit_model(self, triplets: Triplets) -> FitResult:
        """Return the model trained on all of `triplets`, for the number of epochs that validation selects.

        Validation is skipped if `train.epochs` is set, or if no user has interactions on both sides of the split.
        """
        epoch_count = self.settings.train.epochs or self.settings.model.max_epochs
        half_life = HALF_LIVES[0]
        tuned_arrays = ArrayDict()
        report = None
        weights = {}
        final_future = None
        split = self._create_split(triplets)
        if split:
            min_epoch_count = min(self._get_schedule(split).epoch_counts)
            with self._start_final_fit(triplets, min_epoch_count) as final_future:
                selection = self.select_epochs(split)
                comparison = split.compare_with_baselines(selection.embedder)
            epoch_count = _get_best_epoch_count(selection.scores)
            half_life = split.best_half_life
            tuned_arrays = selection.tuned_arrays
            report = _create_report(selection, comparison)
            weights[VALIDATION_PHASE] = WarmStartWeights.from_model(selection.trainer.model, split.cutoff_age_days)

        trainer = final_future.result() if final_future else self._create_final_trainer(triplets)
        for _ in self.track_progress(range(trainer.epoch_count, epoch_count), "training on all history"):
            self._run_final_epoch(trainer)
        embedder = _export_embedder(trainer).replace_arrays(tuned_arrays)
        weights[FINAL_PHASE] = WarmStartWeights.from_model(trainer.model, age_days=0)
        return FitResult(
            embedder=embedder,
            half_life=half_life,
            losses=trainer.losses,
            validation=report,
            weights=weights,
            resumed_epoch_count=sum(self._resumed_epoch_counts.values()),
            warm_started_phases=[phase for phase in weights if phase in self._warm_started_phases],
        )

    def select_epochs(self, split: ValidationSplit) -> EpochSelection:
        """Train on the training part of `split` with early stopping, and return the best model with all scores."""
        trainer, scores = self._create_trainer(VALIDATION_PHASE, split.train_dataset, split.cutoff_age_days)
        embedder = self._train_with_early_stopping(trainer, scores, split)
        tuned_arrays = trainer.model.tune_arrays(embedder, split)
        return EpochSelection(trainer, scores, embedder.replace_arrays(tuned_arrays), tuned_arrays)

    def _create_split(self, triplets: Triplets) -> ValidationSplit | None:
        if self.settings.train.epochs:
            return None
        user_count = self.settings.train.validation_customers
        return ValidationSplit.from_triplets(triplets, user_count, self.settings.seed, self.communicator)

    def _get_schedule(self, split: ValidationSplit) -> EvaluationSchedule:
        """Return the schedule in `settings.model`. A warm start needs few epochs, so it shortens the unset fields."""
        model_settings = self.settings.model
        if self._find_previous_weights(split.cutoff_age_days):
            unset_fields = WARM_START_SCHEDULE_FIELDS - model_settings.model_fields_set
            model_settings = model_settings.model_copy(update=dict.fromkeys(unset_fields, 1))
        epoch_counts = range(model_settings.min_epochs, model_settings.max_epochs, model_settings.validate_every)
        return EvaluationSchedule([*epoch_counts, model_settings.max_epochs], model_settings.patience)

    def _find_previous_weights(self, cutoff_age_days: float) -> WarmStartWeights | None:
        """Return the newest of `previous_weights` that was trained on no interaction younger than `cutoff_age_days`."""
        candidates = [weights for weights in self.previous_weights if weights.age_days >= cutoff_age_days]
        return min(candidates, key=lambda weights: weights.age_days, default=None)

    def _create_trainer(
        self, phase: str, dataset: Dataset, cutoff_age_days: float, negatives: IndexArray | None = None
    ) -> tuple[Trainer, dict[int, float]]:
        """Return the trainer of `phase`, warm-started and resumed if possible, and its validation scores so far."""
        model_class = MODEL_CLASSES[self.settings.model.name]
        trainer = Trainer(model_class, dataset, self.settings, negatives, self.communicator)
        previous_weights = self._find_previous_weights(cutoff_age_days)
        if previous_weights:
            previous_weights.load_into(trainer.model)
            self._warm_started_phases.add(phase)
        checkpoint = self.checkpoints.load(phase)
        # Scores without the arrays of the best one cannot be resumed.
        if checkpoint is None or (checkpoint.metadata["scores"] and self.checkpoints.load(BEST_CHECKPOINT) is None):
            return trainer, {}
        trainer.load_state(checkpoint.arrays)
        self._resumed_epoch_counts[phase] = trainer.epoch_count
        return trainer, {int(epoch_count): score for epoch_count, score in checkpoint.metadata["scores"].items()}

    def _train_with_early_stopping(
        self, trainer: Trainer, scores: dict[int, float], split: ValidationSplit
    ) -> Embedder:
        """Return the embedder with the best score on `split`. Each new score is added to `scores`."""
        schedule = self._get_schedule(split)
        best_embedder = None
        for _ in self.track_progress(range(trainer.epoch_count, max(schedule.epoch_counts)), "selecting the epochs"):
            if scores and trainer.epoch_count - _get_best_epoch_count(scores) >= schedule.early_stopping_epochs:
                break
            start_time = time.perf_counter()
            trainer.run_epoch()
            if trainer.epoch_count in schedule.epoch_counts:
                embedder = _export_embedder(trainer)
                score = split.compute_score(split.rank_with_embedder(embedder), trainer.model.selection_metric)
                scores[trainer.epoch_count] = self.communicator.broadcast_object(score)
                if _get_best_epoch_count(scores) == trainer.epoch_count:
                    best_embedder = embedder
                    self.checkpoints.save(BEST_CHECKPOINT, embedder.arrays)
            self.checkpoints.save(VALIDATION_PHASE, trainer.get_state(), scores=scores)
            self._log_epoch(VALIDATION_PHASE, trainer, start_time, scores.get(trainer.epoch_count))
        if best_embedder is not None:
            return best_embedder
        # Exporting is a collective operation. All workers resumed from one checkpoint, so all of them reach this line.
        checkpoint = self.checkpoints.load(BEST_CHECKPOINT)
        assert checkpoint
        return _export_embedder(trainer).replace_arrays(checkpoint.arrays)

    def _create_final_trainer(self, triplets: Triplets) -> Trainer:
        trainer, _ = self._create_trainer(FINAL_PHASE, triplets.dataset, 0, triplets.negatives)
        return trainer

    def _run_final_epoch(self, trainer: Trainer) -> None:
        start_time = time.perf_counter()
        trainer.run_epoch()
        self.checkpoints.save(FINAL_PHASE, trainer.get_state(), scores={})
        self._log_epoch(FINAL_PHASE, trainer, start_time)

    @contextmanager
    def _start_final_fit(self, triplets: Triplets, epoch_count: int) -> Iterator[Future[Trainer] | None]:
        """Yield the future of a thread that trains the final phase's first `epoch_count` epochs during validation.

        Those epochs are needed whichever count validation selects. With several workers or a GPU, yield None.
        """
        if self.communicator.world_size > 1 or should_train_on_gpu(self.settings.train.device):
            yield None
            return
        cancelled = threading.Event()

        def train_first_epochs() -> Trainer:
            trainer = self._create_final_trainer(triplets)
            while trainer.epoch_count < epoch_count and not cancelled.is_set():
                self._run_final_epoch(trainer)
            return trainer

        with ThreadPoolExecutor(1, initializer=torch.set_num_threads, initargs=(torch.get_num_threads(),)) as executor:
            try:
                future = executor.submit(train_first_epochs)
                yield future
                future.result()
            finally:
                cancelled.set()

    def _log_epoch(self, phase: str, trainer: Trainer, start_time: float, score: float | None = None) -> None:
        """Log the epoch that `trainer` just finished, on rank 0. Its duration includes scoring and checkpointing."""
        if self.communicator.rank != 0:
            return
        duration_seconds = time.perf_counter() - start_time
        message = f"{phase} phase, epoch {trainer.epoch_count}: loss {trainer.losses[-1]:.4f}, {duration_seconds:.2f} s"
        if score is not None:
            message += f", validation {trainer.model.selection_metric} {score:.4f}"
        logger.info(message)


def _get_best_epoch_count(scores: dict[int, float]) -> int:
    return max(scores, key=scores.__getitem__)


def _export_embedder(trainer: Trainer) -> Embedder:
    """Return the embedder of the model of `trainer`. Raise HvacfError if its weights are not finite."""
    embedder = trainer.model.export_embedder()
    if not embedder.is_finite():
        raise HvacfError("the model's weights are not finite, so nothing is saved; lower model.learning_rate")
    return embedder


def _create_report(selection: EpochSelection, comparison: BaselineComparison) -> ValidationReport:
    return ValidationReport(
        **dict(comparison),
        losses=selection.trainer.losses,
        scores=EpochScores(criterion=selection.trainer.model.selection_metric, by_epoch_count=selection.scores),
        fitted_arrays={name: array.tolist() for name, array in selection.tuned_arrays.items()},
    )
