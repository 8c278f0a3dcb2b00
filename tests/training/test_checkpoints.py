import hashlib
from dataclasses import dataclass, field
from datetime import date

import numpy as np
import pytest

from hvacf.config import Settings, load_settings
from hvacf.models.factory import MODEL_CLASSES
from hvacf.storage import Location
from hvacf.training import worker
from hvacf.training.checkpoints import CHECKPOINT_LAYOUT_VERSION, CheckpointStore
from hvacf.training.trainer import Trainer
from hvacf.warehouse.warehouse import Warehouse
from tests.datasets import TRAINABLE_MODELS, compute_scores, fit_model

# A hash of the array names in the checkpoints of all models, by CHECKPOINT_LAYOUT_VERSION.
LAYOUT_HASHES = {2: "ce39ad517b748d42"}


@dataclass(frozen=True)
class RecordingCheckpointStore(CheckpointStore):
    saved_names: list = field(default_factory=list)

    def save(self, name, arrays, **metadata):
        super().save(name, arrays, **metadata)
        self.saved_names.append(name)


def create_interrupting_tracker(epoch_limit):
    """Return a progress tracker that raises KeyboardInterrupt after `epoch_limit` epochs, or after the final phase."""
    remaining_epoch_count = epoch_limit

    def track_progress(epochs, description):
        nonlocal remaining_epoch_count
        for epoch in epochs:
            if remaining_epoch_count == 0:
                raise KeyboardInterrupt
            remaining_epoch_count -= 1
            yield epoch
        if description == "training on all history":
            raise KeyboardInterrupt

    return track_progress


@pytest.mark.parametrize("model_name", TRAINABLE_MODELS)
@pytest.mark.parametrize("epoch_limit", [5, 7], ids=["validation phase", "final phase"])
@pytest.mark.slow
def test_interrupted_fit_resumes_to_identical_model(model_name, epoch_limit, clustered_dataset, tmp_path):
    overrides = ["model.max_epochs=6", "model.min_epochs=2", "model.patience=6", "model.validate_every=2"]
    checkpoints = RecordingCheckpointStore(Location.from_uri(tmp_path))
    track_progress = create_interrupting_tracker(epoch_limit)
    with pytest.raises(KeyboardInterrupt):
        fit_model(clustered_dataset, model_name, *overrides, checkpoints=checkpoints, track_progress=track_progress)
    validation_epoch_count = checkpoints.saved_names.count("validation")
    # The first two final epochs run untracked in another thread, so their number depends on timing.
    final_epoch_count = checkpoints.saved_names.count("final")
    assert validation_epoch_count == min(epoch_limit, 6)

    result = fit_model(clustered_dataset, model_name, *overrides, checkpoints=checkpoints)
    expected = fit_model(clustered_dataset, model_name, *overrides)
    assert result.resumed_epoch_count == validation_epoch_count + final_epoch_count
    # Over both attempts, no epoch ran twice.
    assert checkpoints.saved_names.count("validation") == 6
    assert checkpoints.saved_names.count("final") == len(expected.losses)
    assert result.validation == expected.validation
    assert np.array_equal(compute_scores(result, clustered_dataset), compute_scores(expected, clustered_dataset))


@pytest.mark.parametrize("name", ["validation", "best", "final"])
def test_fit_with_truncated_checkpoint_gives_identical_model(name, clustered_dataset, tmp_path):
    checkpoints = CheckpointStore(Location.from_uri(tmp_path))
    expected = fit_model(clustered_dataset, "bprmf", "model.max_epochs=1", checkpoints=checkpoints)
    file = tmp_path / f"{name}.safetensors"
    file.write_bytes(file.read_bytes()[:100])
    result = fit_model(clustered_dataset, "bprmf", "model.max_epochs=1", checkpoints=checkpoints)
    assert np.array_equal(compute_scores(result, clustered_dataset), compute_scores(expected, clustered_dataset))


def test_fingerprint_depends_on_checkpoint_layout_version(tmp_path, monkeypatch):
    task = worker.TrainingTask(Warehouse.from_uri(str(tmp_path)), Settings(), date(2025, 5, 1), 0, None)
    fingerprint = task.compute_fingerprint()
    assert task.compute_fingerprint() == fingerprint
    monkeypatch.setattr(worker, "CHECKPOINT_LAYOUT_VERSION", CHECKPOINT_LAYOUT_VERSION + 1)
    assert task.compute_fingerprint() != fingerprint


def test_checkpoint_array_names_match_layout_version(clustered_dataset):
    array_names = {}
    for model_name in sorted(TRAINABLE_MODELS):
        settings = load_settings(overrides=[f"model.name={model_name}", "train.device=cpu"])
        array_names[model_name] = list(Trainer(MODEL_CLASSES[model_name], clustered_dataset, settings).get_state())
    layout_hash = hashlib.sha256(repr(array_names).encode()).hexdigest()[:16]
    message = "the checkpoint array names changed: increment CHECKPOINT_LAYOUT_VERSION and add the new hash"
    assert layout_hash == LAYOUT_HASHES[CHECKPOINT_LAYOUT_VERSION], message
