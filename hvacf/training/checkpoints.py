"""Checkpoints of a fit, so that a retry resumes after the last finished epoch."""

import json
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy

from hvacf.data.arrays import ArrayDict
from hvacf.storage import Location

# Part of a fit's fingerprint, so a checkpoint with another layout is never opened. Increment it when the name or the
# meaning of a stored array changes. The names include the torch attribute names of every model.
CHECKPOINT_LAYOUT_VERSION = 2

METADATA_KEY = "metadata.json"


class Checkpoint(NamedTuple):
    """Named arrays, with JSON metadata."""

    arrays: ArrayDict
    metadata: dict[str, Any]


@dataclass(frozen=True)
class CheckpointStore:
    """Named checkpoints, each one safetensors file that is replaced atomically. With no `directory` none is stored."""

    directory: Location | None = None
    is_writer: bool = True  # all workers read, and one writes

    def save(self, name: str, arrays: ArrayDict, **metadata: Any) -> None:
        """Replace the checkpoint `name` with `arrays` and the JSON-serializable `metadata`."""
        if self.directory is None or not self.is_writer:
            return
        content = {key: np.ascontiguousarray(array) for key, array in arrays.items()}
        content[METADATA_KEY] = np.frombuffer(json.dumps(metadata).encode(), np.uint8)
        (self.directory / f"{name}.safetensors").write_bytes(safetensors.numpy.save(content))

    def load(self, name: str) -> Checkpoint | None:
        """Return the checkpoint `name`, or None if it was never saved or is damaged."""
        if self.directory is None:
            return None
        file = self.directory / f"{name}.safetensors"
        if not file.exists():
            return None
        try:
            arrays = safetensors.numpy.load(file.read_bytes())
        except safetensors.SafetensorError:
            return None
        metadata = json.loads(arrays.pop(METADATA_KEY).tobytes())
        return Checkpoint(arrays, metadata)
