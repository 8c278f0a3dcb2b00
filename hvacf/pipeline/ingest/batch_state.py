"""What a warehouse remembers of batches outside the `batches` table: retractions, damage and incomplete rows."""

import hashlib
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from hvacf.storage import Location
from hvacf.warehouse.state_files import StateFile
from hvacf.warehouse.warehouse import Warehouse

STATE_FILE = StateFile("batch_state.json", ["retracted_ids", "damaged_ids", "unterminated_rows"])
TAIL_BYTES = 65_536


class UnterminatedRow(NamedTuple):
    """A file's last row, which no line break ended. If the file was still being written, its event may be false."""

    batch_id: str
    timestamp_micros: int  # of its event, whose ids are not stored
    file_size_bytes: int
    tail_digest: str

    def is_continued_in(self, file: Location, size_bytes: int) -> bool:
        """Return whether `file`, now of `size_bytes`, has grown past this row, as opposed to having been replaced."""
        return size_bytes > self.file_size_bytes and compute_tail_digest(file, self.file_size_bytes) == self.tail_digest


@dataclass
class BatchState:
    """The content of `batch_state.json`. Its writer holds the lock of `batches`."""

    retracted_ids: set[str] = field(default_factory=set)
    damaged_ids: set[str] = field(default_factory=set)  # may have lost events, so they are loaded again when given
    unterminated_rows: dict[str, UnterminatedRow] = field(default_factory=dict)  # by file

    @classmethod
    def load(cls, warehouse: Warehouse) -> Self:
        """Return the state of `warehouse`, which is empty if it was never saved."""
        stored = STATE_FILE.read_document(warehouse.root)
        if stored is None:
            return cls()
        unterminated_rows = {name: UnterminatedRow(**row) for name, row in stored["unterminated_rows"].items()}
        return cls(set(stored["retracted_ids"]), set(stored["damaged_ids"]), unterminated_rows)

    def save(self, warehouse: Warehouse) -> None:
        """Replace the state of `warehouse` with this one, if they differ."""
        if self != self.load(warehouse):
            stored = {
                "retracted_ids": sorted(self.retracted_ids),
                "damaged_ids": sorted(self.damaged_ids),
                "unterminated_rows": {name: row._asdict() for name, row in self.unterminated_rows.items()},
            }
            STATE_FILE.write_document(warehouse.root, stored)


def compute_tail_digest(file: Location, end_offset: int) -> str:
    """Return a hash of the TAIL_BYTES of `file` that precede `end_offset`."""
    start_offset = max(0, end_offset - TAIL_BYTES)
    with file.open_seekable() as stream:
        return hashlib.sha256(stream.read_at(end_offset - start_offset, start_offset)).hexdigest()
