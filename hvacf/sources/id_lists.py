"""The reader for lists of ids, such as users to forget or items to block, in which no row may be skipped."""

import re

from hvacf.config.inputs import InputSettings
from hvacf.errors import HvacfError
from hvacf.sources.delimited import DELIMITERS
from hvacf.sources.files import InputFile, find_files, translate_read_errors
from hvacf.sources.grid import HEADER_SEARCH_LINE_COUNT
from hvacf.sources.schema import InputSchema
from hvacf.sources.table import TableSource
from hvacf.sources.text import iterate_lines

# `#1001`, `#A7` and `Style #12` are ids. `# recalled`, `#recalled in March` and `0012 #strap` have comments.
COMMENT_PATTERN = re.compile(r"(?:^#+$|^#\D.*\s|^//|\s//|#+\s|\s#(?!\d)).*", re.DOTALL)
QUOTED_ID_PATTERN = re.compile(r'"([^"]*)"\s*(?:(?:#|//).*)?')


def read_ids(uri: str, column: str, settings: InputSettings) -> list[str]:
    """Return the ids in the files at `uri`, each of which is a table with `column` or has one id per line.

    Comments, which start with `#` or `//`, are removed, except inside the quotes of an id on a line of its own.
    """
    input_schema = InputSchema([column], settings=settings)
    ids: list[str] = []
    for file in find_files(uri):
        listed_ids = _read_plain_list(file, input_schema)
        ids.extend(_read_id_column(file, input_schema) if listed_ids is None else listed_ids)
    return list(filter(None, ids))


def _read_plain_list(file: InputFile, input_schema: InputSchema) -> list[str] | None:
    """Return the id on each line of `file` below its header, if it has one, or None if it is a table."""
    with translate_read_errors(file):
        if file.detect_format() != "csv":
            return None
        ids = [_parse_line(line.strip()) for line in iterate_lines(file.location, input_schema.settings.encoding)]
    first_ids = ids[:HEADER_SEARCH_LINE_COUNT]
    headers = (text for text in first_ids if input_schema.resolve_columns([text]) == input_schema.required_columns)
    header = next(headers, None)
    if any(delimiter in text for text in (ids if header else first_ids) for delimiter in DELIMITERS):
        return None
    return [text for text in ids[ids.index(header) :] if text != header] if header else ids


def _parse_line(line: str) -> str:
    if quoted_id := QUOTED_ID_PATTERN.fullmatch(line):
        return quoted_id[1].strip()
    return _remove_comment(line).strip('"')


def _read_id_column(file: InputFile, input_schema: InputSchema) -> list[str]:
    ids = []
    for row in TableSource.from_files(str(file), [file], input_schema).iterate_rows():
        if row["reason"]:
            raise HvacfError(f"{row['file']} line {row['line']}: {row['reason']}")
        ids.append(_remove_comment(row[input_schema.required_columns[0]]))
    return ids


def _remove_comment(text: str) -> str:
    return COMMENT_PATTERN.sub("", text).strip()
