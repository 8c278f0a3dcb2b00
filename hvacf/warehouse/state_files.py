"""The JSON files in a warehouse's root. Each has a copy, by which its loss is detected and repaired."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from hvacf.storage import Location
from hvacf.warehouse.damage import DamagedFileError, format_repair_command

COPIES_DIRECTORY_NAME = "_copies"


@dataclass(frozen=True)
class StateFile:
    """A file that holds one JSON object. Each method takes the `root` of a warehouse."""

    name: str
    required_keys: Collection[str] = ()
    remedy: str | None = "restore it from a backup"  # for damage without a copy; None if `hvacf repair` rebuilds it

    def read_document(self, root: Location) -> dict[str, Any] | None:
        """Return the content, or None if it was never written. Raise DamagedFileError if it is lost or damaged."""
        file = root / self.name
        has_copy = self._get_copy(root).exists()  # tested first, because it is written last
        if not has_copy and not file.exists():
            return None
        document = self._parse_file(file)
        if document is None:
            is_repairable = self.remedy is None or self._parse_file(self._get_copy(root)) is not None
            remedy = f"run {format_repair_command(root)}" if is_repairable else self.remedy
            if has_copy and not is_repairable:
                remedy = f"delete its damaged copy {self._get_copy(root)}; then {remedy}"
            raise DamagedFileError(f"{file} is missing or damaged: {remedy}")
        return document

    def write_document(self, root: Location, document: dict[str, Any]) -> None:
        """Replace the content with `document`, atomically and durably."""
        content = json.dumps(document, indent=2, ensure_ascii=False).encode()
        (root / self.name).write_bytes(content)
        self._get_copy(root).write_bytes(content)

    def delete(self, root: Location) -> None:
        """Delete the file and its copy."""
        self._get_copy(root).delete()
        (root / self.name).delete()

    def restore_from_copy(self, root: Location) -> bool:
        """Replace a missing or damaged file with its intact copy, and return whether that was done."""
        copied_document = self._parse_file(self._get_copy(root))
        if copied_document is None or self._parse_file(root / self.name) is not None:
            return False
        self.write_document(root, copied_document)
        return True

    def _get_copy(self, root: Location) -> Location:
        return root / COPIES_DIRECTORY_NAME / self.name

    def _parse_file(self, file: Location) -> dict[str, Any] | None:
        try:
            document = json.loads(file.read_bytes())
        except FileNotFoundError, ValueError:
            return None
        is_valid = isinstance(document, dict) and all(key in document for key in self.required_keys)
        return dict(document) if is_valid else None


def restore_state_files(root: Location) -> list[str]:
    """Restore each missing or damaged state file in `root` that has a copy, and return their names."""
    names = [info.base_name for info in (root / COPIES_DIRECTORY_NAME).list_entries() if info.extension == "json"]
    return [name for name in names if StateFile(name).restore_from_copy(root)]
