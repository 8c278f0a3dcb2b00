"""Exclusive write locks. Delta's log on S3 is safe for only one driver, and a stage's commits must not interleave."""

import fcntl
import os
import sys
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress

from hvacf.errors import HvacfError
from hvacf.storage import Location

POLL_INTERVAL_SECONDS = 0.5
LEASE_EXPIRY_SECONDS = 60.0
CONFLICT_STATUS_CODES = (404, 409, 412)  # of a conditional write that another writer has won


@contextmanager
def acquire_locks(directory: Location, names: list[str], timeout_seconds: float) -> Iterator[None]:
    """Hold a lock in `directory` for each of `names`, or raise HvacfError after waiting `timeout_seconds` in total.

    Locks are acquired in sorted order, which prevents deadlock.
    """
    deadline = time.monotonic() + timeout_seconds
    lock_class = _FileLock if directory.is_local else _S3Lease
    with ExitStack() as stack:
        for name in sorted(names):
            lock = stack.enter_context(closing(lock_class(directory / name)))
            while not lock.try_acquire():
                if time.monotonic() >= deadline:
                    raise HvacfError(f"another run is writing {name}: try again when it has finished")
                time.sleep(POLL_INTERVAL_SECONDS)
        yield


class _FileLock:
    """An advisory file lock, which the operating system releases when the process exits for any reason."""

    def __init__(self, file: Location) -> None:
        os.makedirs(os.path.dirname(file.path), exist_ok=True)
        self._handle = open(file.path, "w")  # noqa: SIM115

    def try_acquire(self) -> bool:
        """Return whether the lock was acquired, without blocking."""
        try:
            fcntl.flock(self._handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def close(self) -> None:
        """Release the lock if it is held."""
        self._handle.close()


class _S3Lease:
    """An S3 object that its holder rewrites periodically.

    It has expired once a waiter has seen the same ETag for LEASE_EXPIRY_SECONDS, so no two clocks are compared.
    """

    def __init__(self, file: Location) -> None:
        import boto3  # slow to import, and a local warehouse never needs it
        from botocore.exceptions import BotoCoreError, ClientError

        self._file = file
        self._client = boto3.client("s3")
        self._request_errors = (BotoCoreError, ClientError)
        bucket, key = file.path.split("/", 1)
        self._address = {"Bucket": bucket, "Key": key}
        self._own_etag: str | None = None
        self._first_seen_by_etag: dict[str, float] = {}
        self._released = threading.Event()
        self._renewal_thread = threading.Thread(target=self._renew_until_released, daemon=True)

    def try_acquire(self) -> bool:
        """Return whether the lease was acquired, without blocking."""
        try:
            is_acquired = self._compare_and_swap(None) or self._take_over_if_expired()
        except self._request_errors as error:
            raise HvacfError(f"cannot write {self._file}: {error}") from None
        if is_acquired:
            self._renewal_thread.start()
        return is_acquired

    def close(self) -> None:
        """Release the lease if it is held."""
        self._released.set()
        if self._own_etag:
            self._renewal_thread.join()
            with suppress(*self._request_errors):  # the lease then expires
                self._client.delete_object(**self._address)

    def _compare_and_swap(self, expected_etag: str | None) -> bool:
        """Rewrite the object if it has `expected_etag`, or create it if that is None. Return whether it was written."""
        condition = {"IfMatch": expected_etag} if expected_etag else {"IfNoneMatch": "*"}
        try:
            response = self._client.put_object(Body=uuid.uuid4().hex, **self._address, **condition)
        except self._client.exceptions.ClientError as error:
            if error.response["ResponseMetadata"]["HTTPStatusCode"] not in CONFLICT_STATUS_CODES:
                raise
            return False
        self._own_etag = response["ETag"]
        return True

    def _take_over_if_expired(self) -> bool:
        try:
            holder_etag = self._client.head_object(**self._address)["ETag"]
        except self._client.exceptions.ClientError:  # the holder has just released it
            return False
        first_seen = self._first_seen_by_etag.setdefault(holder_etag, time.monotonic())
        is_expired = time.monotonic() - first_seen >= LEASE_EXPIRY_SECONDS
        return is_expired and self._compare_and_swap(holder_etag)

    def _renew_until_released(self) -> None:
        last_renewal = time.monotonic()
        while not self._released.wait(LEASE_EXPIRY_SECONDS / 6):
            with suppress(*self._request_errors):
                if not self._compare_and_swap(self._own_etag):
                    self._exit_process()
                last_renewal = time.monotonic()
            if time.monotonic() - last_renewal > LEASE_EXPIRY_SECONDS / 2:
                self._exit_process()

    def _exit_process(self) -> None:
        """A Spark write cannot be cancelled from another thread, and every stage tolerates a crash at any point."""
        print(f"error: lost the lease {self._file}, so stopping before another run takes over", file=sys.stderr)
        os._exit(1)
