"""The task of a training worker: read its shard, fit with the other workers and, on rank 0, save the model."""

import hashlib
from dataclasses import dataclass
from datetime import date

import torch

from hvacf.config import Settings
from hvacf.data.dataset import ImageFeatures
from hvacf.data.interactions import MICROS_PER_DAY
from hvacf.distributed import Communicator
from hvacf.training.checkpoints import CHECKPOINT_LAYOUT_VERSION, CheckpointStore
from hvacf.training.loader import read_triplets
from hvacf.training.model_selection import FitResult, ModelSelector, ProgressTracker, skip_progress
from hvacf.training.warm_start import WarmStartWeights
from hvacf.warehouse.registry.artifact import Artifact, read_manifest
from hvacf.warehouse.registry.models import SavedModel, get_model_directory
from hvacf.warehouse.registry.stage_results import TrainResult
from hvacf.warehouse.warehouse import Warehouse

WARM_START_DIRECTORY = "warm_start"  # inside a saved model's directory, with one artifact for each phase


@dataclass(frozen=True)
class TrainingTask:
    """The inputs of one date's fit. It is pickled and sent to every worker."""

    warehouse: Warehouse  # with pinned table versions
    settings: Settings  # with the `data` section that the triplets were built with
    run_date: date
    cutoff_micros: int
    warm_start_version: str | None  # of the model whose weights initialize this one

    def run_worker(
        self, communicator: Communicator, track_progress: ProgressTracker = skip_progress
    ) -> TrainResult | None:
        """Fit the model as one worker of `communicator`, reporting epochs to `track_progress`.

        Rank 0 saves the model, deletes the date's checkpoints and returns the result. Other ranks return None.
        """
        train_settings = self.settings.train
        torch.set_num_threads(train_settings.threads)
        product_column = self.settings.data.product_column
        triplets = read_triplets(
            self.warehouse, self.run_date, self.cutoff_micros, product_column, train_settings.reader, communicator
        )
        checkpoint_root = self.warehouse.root / "checkpoints" / str(self.run_date)
        checkpoints = CheckpointStore(checkpoint_root / self.compute_fingerprint(), is_writer=communicator.rank == 0)
        previous_weights = self._load_previous_weights()
        selector = ModelSelector(self.settings, checkpoints, previous_weights, track_progress, communicator)
        fit = selector.fit_model(triplets)
        shard_row_counts = communicator.all_gather_object(len(triplets.negatives))
        if communicator.rank != 0:
            return None
        result = self._save_model(fit, triplets.dataset.items.images, shard_row_counts)
        checkpoint_root.delete()
        return result

    def compute_fingerprint(self) -> str:
        """Return the name of the checkpoint directory: a hash of the fit's inputs and of the checkpoint layout.

        The number of workers is not hashed, so a retry can resume with fewer.
        """
        inputs = (
            CHECKPOINT_LAYOUT_VERSION,
            self.warehouse.pinned_versions,
            self.warm_start_version,
            self.settings.seed,
            self.settings.model,
            sorted(self.settings.model.model_fields_set),  # a warm start overrides only the unset fields
            self.settings.train.epochs,
            self.settings.train.validation_customers,
        )
        return hashlib.sha256(repr(inputs).encode()).hexdigest()[:16]

    def _load_previous_weights(self) -> list[WarmStartWeights]:
        """Return the weights of `warm_start_version`, if it is set and has the same `model.name`."""
        if not self.warm_start_version:
            return []
        model_directory = get_model_directory(self.warehouse, self.warm_start_version)
        if read_manifest(model_directory)["name"] != self.settings.model.name:
            return []
        directory = model_directory / WARM_START_DIRECTORY
        previous_weights = []
        for entry in directory.list_entries():
            artifact = Artifact.load(directory / entry.base_name)
            age_days = (self.cutoff_micros - artifact.metadata["seen_until"]) / MICROS_PER_DAY
            previous_weights.append(WarmStartWeights(artifact.arrays, artifact.tables, age_days))
        return previous_weights

    def _save_weights(self, version: str, weights_by_phase: dict[str, WarmStartWeights]) -> None:
        """Replace the warm-start artifacts of the model `version` with `weights_by_phase`."""
        directory = get_model_directory(self.warehouse, version) / WARM_START_DIRECTORY
        directory.delete()
        for phase, weights in weights_by_phase.items():
            seen_until_micros = self.cutoff_micros - round(weights.age_days * MICROS_PER_DAY)
            Artifact(weights.arrays, weights.row_ids, {"seen_until": seen_until_micros}).save(directory, phase)

    def _save_model(self, fit: FitResult, images: ImageFeatures | None, shard_row_counts: list[int]) -> TrainResult:
        """Save the embedder and the warm-start weights of `fit`, and return the stage's result."""
        warm_start_versions = {}
        if self.warm_start_version:
            warm_start_versions = dict.fromkeys(fit.warm_started_phases, self.warm_start_version)
        result = TrainResult(
            model_version="",  # assigned by SavedModel.save
            epoch_count=len(fit.losses),
            losses=fit.losses,
            validation=fit.validation,
            shard_row_counts=shard_row_counts,
            resumed_epoch_count=fit.resumed_epoch_count,
            warm_start_versions=warm_start_versions,
        )
        provenance = {
            "settings": self.settings.model_dump(mode="json"),
            "table_versions": self.warehouse.pinned_versions,
            **result.model_dump(mode="json", by_alias=True, exclude={"model_version", "duration_seconds"}),
        }
        encoder_name = images.encoder_name if images and fit.embedder.uses_images else None
        model = SavedModel(
            embedder=fit.embedder,
            half_life=fit.half_life,
            product_column=self.settings.data.product_column,
            encoder_name=encoder_name,
            name=self.settings.model.name,
            k_core=self.settings.data.k_core,
        )
        version = model.save(self.warehouse, self.run_date, provenance)
        self._save_weights(version, fit.weights)
        return result.model_copy(update={"model_version": version})
