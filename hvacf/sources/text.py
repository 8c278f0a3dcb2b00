"""Text files as Arrow arrays of lines, strictly decoded."""

import codecs
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hvacf.errors import HvacfError
from hvacf.sources.chunk import Split
from hvacf.sources.files import open_stream
from hvacf.storage import Location

BLOCK_BYTES = 4 << 20
SAMPLE_BYTES = 8 << 10
MAX_LINE_LENGTH = 10_000_000
MAX_LINE_BYTES = 4 * MAX_LINE_LENGTH


def is_utf8(encoding: str) -> bool:
    """Return whether the codec name `encoding` means UTF-8."""
    return codecs.lookup(encoding).name in ("utf-8", "utf-8-sig")


def read_text(file: Location, encoding: str) -> str:
    """Return the content of `file`, decoded from `encoding`."""
    with open_stream(file) as stream, _translate_decoding_errors(file, encoding):
        return stream.read().decode(encoding)


def iterate_lines(file: Location, encoding: str) -> Iterator[str]:
    """Yield the lines of `file`, decoded from `encoding` and with their line breaks."""
    for _, lines in _decode_blocks(file, open_stream(file), encoding, first_line_number=1, block_bytes=SAMPLE_BYTES):
        yield from lines.to_pylist()


def read_line_blocks(split: Split, encoding: str) -> Iterator[tuple[int, pa.Array]]:
    """Yield the first line number and the lines, with line breaks, of each block of `split` below the header."""
    file = split.file.location
    stream = open_stream(file) if split.end is None else file.open_seekable().get_stream(split.start, split.size)
    for line_number, lines in _decode_blocks(file, stream, encoding, split.first_line_number, BLOCK_BYTES):
        skipped_count = max(split.file.header.line_count + 1 - line_number, 0)
        if skipped_count < len(lines):
            yield line_number + skipped_count, lines[skipped_count:]


def split_lines(content: bytes) -> pa.Array:
    """Return the lines of `content`, each ending in LF, CRLF or CR, without copying or validating it."""
    values = np.frombuffer(content, np.uint8)
    is_line_end = values == ord("\n")
    if b"\r" in content:
        is_line_end[:-1] |= (values[:-1] == ord("\r")) & ~is_line_end[1:]
    is_line_end[-1:] = True
    return _build_strings(np.concatenate([[0], np.flatnonzero(is_line_end) + 1]), pa.py_buffer(content))


def merge_lines(lines: pa.Array, start_indices: NDArray[np.int64]) -> pa.Array:
    """Return `lines` concatenated into one string from each of `start_indices` to the next, without copying."""
    return _build_strings(get_offsets(lines)[np.append(start_indices, len(lines))], lines.buffers()[2])


def get_offsets(strings: pa.Array) -> NDArray[np.int32]:
    """Return the offset at which each of `strings` starts in their buffer, and the one at which the last ends."""
    return np.frombuffer(strings.buffers()[1], np.int32, len(strings) + 1, strings.offset * np.int32().itemsize)


def join_bytes(strings: pa.Array) -> bytes:
    """Return the concatenation of `strings`, as UTF-8."""
    offsets = get_offsets(strings)
    return strings.buffers()[2][offsets[0] : offsets[-1]].to_pybytes()


def match_pattern(strings: pa.Array, pattern: str) -> NDArray[np.bool_]:
    """Return whether each of `strings` contains a match of the RE2 `pattern`."""
    return np.array(pc.match_substring_regex(strings, pattern))


def _build_strings(offsets: NDArray[np.integer], buffer: pa.Buffer) -> pa.Array:
    return pa.StringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets.astype(np.int32)), buffer)


def _decode_blocks(
    file: Location, stream: pa.NativeFile, encoding: str, first_line_number: int, block_bytes: int
) -> Iterator[tuple[int, pa.Array]]:
    """Yield the first line number and the lines of each block of `stream`, without the file's byte order mark."""
    line_number = first_line_number
    utf8_stream = stream if is_utf8(encoding) else pa.transcoding_input_stream(stream, encoding, "utf-8")
    with utf8_stream, _translate_decoding_errors(file, encoding):
        for block in _read_blocks(utf8_stream, block_bytes):
            lines = split_lines(block.removeprefix(codecs.BOM_UTF8) if line_number == 1 else block)
            if len(block) > MAX_LINE_LENGTH:
                _require_short_lines(file, lines, line_number)
            block.decode()  # validates it
            yield line_number, lines
            line_number += len(lines)


@contextmanager
def _translate_decoding_errors(file: Location, encoding: str) -> Iterator[None]:
    try:
        yield
    except UnicodeError:
        raise HvacfError(f"{file} is not {encoding} text: save it as UTF-8, or set input.encoding") from None


def _read_blocks(stream: pa.NativeFile, block_bytes: int) -> Iterator[bytes]:
    """Yield `stream` in blocks of about `block_bytes` that end at a line break, unless a line is over the limit."""
    remainder = b""
    while content := stream.read(max(block_bytes, len(remainder))):
        content = remainder + content
        end = max(content.rfind(b"\n"), content.rfind(b"\r", 0, -1)) + 1  # a final CR may be half of a CRLF
        if len(content) - end > MAX_LINE_BYTES:
            end = len(content)
        remainder = content[end:]
        if end:
            yield content[:end]
    if remainder:
        yield remainder


def _require_short_lines(file: Location, lines: pa.Array, first_line_number: int) -> None:
    is_too_long = np.asarray(pc.utf8_length(lines)) > MAX_LINE_LENGTH
    if is_too_long.any():
        line_number = first_line_number + is_too_long.argmax()
        raise HvacfError(f"{file} line {line_number} is over the limit of {MAX_LINE_LENGTH:,} characters")
