"""Resumable HTTP downloads with a size limit."""

from http import HTTPStatus
from pathlib import Path

from requests import ConnectionError as RequestConnectionError
from urllib3 import BaseHTTPResponse, Retry
from urllib3.exceptions import HTTPError, MaxRetryError, ProtocolError, ReadTimeoutError, SSLError

from hvacf.errors import HvacfError
from hvacf.sources.download.transport import INVALID_URL_MESSAGE, MAX_RETRY_COUNT, create_session

BLOCK_BYTES = 2**20


class PartialFile:
    """The hidden files of an unfinished download to `output_path`: the bytes so far, and their ETag or date."""

    def __init__(self, output_path: Path) -> None:
        self.content_path = output_path.with_name(f".{output_path.name}.part")
        self.validator_path = output_path.with_name(f".{output_path.name}.version")

    def get_range_headers(self) -> dict[str, str]:
        """Return the headers that request the remaining bytes, or the whole file if it has changed on the server."""
        if not self.content_path.exists() or not self.validator_path.exists():
            return {}
        validator = self.validator_path.read_text()
        if not validator:
            return {}
        return {"Range": f"bytes={self.content_path.stat().st_size}-", "If-Range": validator}

    def delete_files(self) -> None:
        """Delete whichever of the two files exist."""
        self.content_path.unlink(missing_ok=True)
        self.validator_path.unlink(missing_ok=True)


class Downloader:
    """A thread-safe client for `requests_per_second`, files of up to `max_bytes`, and public hosts only.

    `allow_private` also permits hosts on private networks.
    """

    def __init__(self, requests_per_second: float, max_bytes: int, allow_private: bool) -> None:
        self._session = create_session(requests_per_second, allow_private)
        self._max_bytes = max_bytes

    def download_file(self, url: str, output_path: Path) -> None:
        """Download `url` to `output_path`, which appears only when complete. A later call resumes a failed download.

        The message of an HvacfError omits `url`, so that callers can count failures by cause.
        """
        output_path.parent.mkdir(parents=True, exist_ok=True)
        partial_file = PartialFile(output_path)
        try:
            self._download_with_resume(url, partial_file)
        except RequestConnectionError as error:
            (cause,) = error.args
            raise HvacfError(str(getattr(cause, "reason", cause))) from None
        except MaxRetryError as error:
            raise HvacfError(str(error.reason)) from None
        except ValueError:
            raise HvacfError(INVALID_URL_MESSAGE) from None
        except (HTTPError, OSError) as error:
            raise HvacfError(str(error)) from None
        partial_file.content_path.replace(output_path)
        partial_file.delete_files()

    def _download_with_resume(self, url: str, partial_file: PartialFile) -> None:
        """Complete `partial_file`. urllib3 retries only until the headers arrive, so a broken body is resumed here."""
        retries = Retry(MAX_RETRY_COUNT)
        while True:
            range_headers = partial_file.get_range_headers()
            with self._session.get(url, headers=range_headers, stream=True) as response:
                if range_headers and response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                    partial_file.delete_files()
                    continue
                if response.status_code >= HTTPStatus.MULTIPLE_CHOICES:
                    raise HvacfError(f"HTTP Error {response.status_code}: {response.reason}")
                try:
                    self._write_body(response.raw, partial_file)
                    return
                except (ProtocolError, ReadTimeoutError, SSLError) as error:
                    retries = retries.increment("GET", url, error=error)

    def _write_body(self, response: BaseHTTPResponse, partial_file: PartialFile) -> None:
        is_resumed = response.status == HTTPStatus.PARTIAL_CONTENT
        with partial_file.content_path.open("ab" if is_resumed else "wb") as file:
            validator = response.headers.get("ETag") or response.headers.get("Last-Modified") or ""
            partial_file.validator_path.write_text(validator)
            # The file's final size, or its size so far if the response has no Content-Length.
            while file.tell() + (response.length_remaining or 0) <= self._max_bytes:
                block = response.read1(BLOCK_BYTES, decode_content=False)
                if not block:
                    return
                file.write(block)
        partial_file.delete_files()
        raise HvacfError(f"over {self._max_bytes / 1e6:,g} MB (--max-mb)")
