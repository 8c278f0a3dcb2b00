"""The erased users, whose rows must not be ingested again. Only keyed hashes of their ids are stored.

The key is kept outside the warehouse, since anyone who has both can test whether a guessed id was erased.
"""

import hashlib
import os
import re
import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import platformdirs
import pyarrow as pa

from hvacf.data.arrays import BoolArray
from hvacf.errors import HvacfError
from hvacf.storage import Location
from hvacf.warehouse.state_files import StateFile
from hvacf.warehouse.warehouse import Warehouse

ERASURE_LIST_FILE = StateFile("forgotten.json", ["check", "digests"])
KEY_VARIABLE = "HVACF_FORGET_KEY"
KEY_ID_LENGTH = 16
# An unparsed row is split in several ways, because an id may contain a space or a delimiter.
DELIMITER_PATTERNS = [
    re.compile(pattern) for pattern in (r'[,"]', r'[;"]', r'[\t"]', r'[|"]', r"""[\s,;|:"'{}\[\]]""", r"[^\w-]")
]


@dataclass(frozen=True)
class ErasureList:
    """The digests of the erased user ids, and the key with which they were computed."""

    key: bytes = field(repr=False)
    digests: frozenset[str] = frozenset()

    @classmethod
    def load(cls, warehouse: Warehouse) -> Self | None:
        """Return the erasure list of `warehouse`, or None if it has none. Raise HvacfError if its key is not found."""
        stored = ERASURE_LIST_FILE.read_document(warehouse.root)
        if stored is None:
            return None
        return cls(_derive_key(_find_secret(warehouse, stored)), frozenset(stored["digests"]))

    @classmethod
    def add_users(cls, warehouse: Warehouse, user_ids: Iterable[str]) -> Self:
        """Add the non-blank `user_ids` to the erasure list of `warehouse`, and return the updated list.

        The secret of a new list is the value of KEY_VARIABLE, which is never stored, or else a random one. That, or a
        secret that format 1 stored in the list, is written to a key file before the digests are.
        """
        stored = ERASURE_LIST_FILE.read_document(warehouse.root)
        if stored is None:
            secret = os.getenv(KEY_VARIABLE) or secrets.token_hex(32)
            needs_key_file = not os.getenv(KEY_VARIABLE)
            stored = {"digests": []}
        else:
            secret = _find_secret(warehouse, stored)
            needs_key_file = secret == stored.get("key")
        previous = cls(_derive_key(secret), frozenset(stored["digests"]))
        check_digest = previous.compute_digest("")
        key_id = stored.get("key_id")
        if needs_key_file:
            key_id = check_digest[:KEY_ID_LENGTH]
            _write_key_file(warehouse, key_id, secret)
        updated = cls(previous.key, previous.digests.union(map(previous.compute_digest, filter(None, user_ids))))
        content = {"key": None, "key_id": key_id, "check": check_digest, "digests": sorted(updated.digests)}
        ERASURE_LIST_FILE.write_document(warehouse.root, content)
        return updated

    def compute_digest(self, user_id: str) -> str:
        """Return the keyed hash of `user_id`."""
        return hashlib.blake2b(user_id.encode(), key=self.key, digest_size=16).hexdigest()

    def match_ids(self, user_ids: pa.Array) -> BoolArray:
        """Return whether each of `user_ids` is erased. A null or blank id, which is a guest's, never is."""
        encoded_ids = user_ids.fill_null("").dictionary_encode()
        is_erased = [self.compute_digest(user_id) in self.digests for user_id in encoded_ids.dictionary.to_pylist()]
        return np.array(is_erased, bool)[encoded_ids.indices]

    def matches_text(self, text: str) -> bool:
        """Return whether any field of `text`, a rejected row, is an erased id."""
        fields = [part for pattern in DELIMITER_PATTERNS for part in pattern.split(text)]
        fields += [text[: comma.start()] for comma in re.finditer(",", text)]  # a leading id that contains a comma
        return any(self.compute_digest(candidate_id.strip()) in self.digests for candidate_id in fields)


def move_inline_key(warehouse: Warehouse) -> bool:
    """Move a secret that format 1 stored in the erasure list of `warehouse` to a key file; return whether it did."""
    stored = ERASURE_LIST_FILE.read_document(warehouse.root)
    if not stored or not stored.get("key"):
        return False
    ErasureList.add_users(warehouse, ())
    return True


def find_key_file(warehouse: Warehouse) -> Path | None:
    """Return the path on this host of the key file of `warehouse`, or None if its erasure list has no key file."""
    stored = ERASURE_LIST_FILE.read_document(warehouse.root)
    return _get_key_file(stored["key_id"]) if stored and stored.get("key_id") else None


def _find_secret(warehouse: Warehouse, stored: dict[str, Any]) -> str:
    """Return the secret of the `stored` list of `warehouse`: from KEY_VARIABLE, the list itself, or its key file."""

    def is_correct(secret: str) -> bool:
        return bool(ErasureList(_derive_key(secret)).compute_digest("") == stored["check"])

    for secret in (os.getenv(KEY_VARIABLE, ""), str(stored.get("key") or "")):
        if secret and is_correct(secret):
            return secret
    if not stored.get("key_id"):
        raise HvacfError(f"set {KEY_VARIABLE} to the key with which this warehouse's customers were forgotten")
    key_file = _get_key_file(stored["key_id"])
    if key_file.exists() and is_correct(secret := key_file.read_text(errors="replace").strip()):
        return secret
    raise HvacfError(
        f"{warehouse.root} has forgotten customers, and their key {key_file} is missing or wrong: copy that file from "
        f"the host and account that ran `hvacf forget`, or set {KEY_VARIABLE} to its content"
    )


def _get_key_file(key_id: str) -> Path:
    return platformdirs.user_config_path("hvacf") / "forget-keys" / f"{key_id}.key"


def _write_key_file(warehouse: Warehouse, key_id: str, secret: str) -> None:
    """Write `secret` durably to the key file `key_id`, which only its owner can read."""
    key_file = _get_key_file(key_id)
    remedy = f"set XDG_CONFIG_HOME to a writable directory outside the warehouse, or set {KEY_VARIABLE}"
    if warehouse.root.is_local and key_file.resolve().is_relative_to(Path(warehouse.root.path).resolve()):
        raise HvacfError(f"the key {key_file} would lie inside the warehouse: {remedy}")
    try:
        for directory in (key_file.parent.parent, key_file.parent):
            directory.mkdir(parents=True, exist_ok=True)
            directory.chmod(0o700)
            Location.from_uri(directory).sync_to_disk()
        Location.from_uri(key_file).write_bytes(secret.encode())
        key_file.chmod(0o600)
    except OSError as error:
        raise HvacfError(f"cannot write the key {key_file} ({error}): {remedy}") from None


def _derive_key(secret: str) -> bytes:
    return hashlib.sha256(secret.encode()).digest()
