"""Downloads of the images that a catalogue links to, under the file names that `--images` expects."""

from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from PIL import Image

from hvacf.config.inputs import InputSettings
from hvacf.data.columns import CATEGORY_COLUMNS, split_cell
from hvacf.errors import HvacfError
from hvacf.sources.download.client import Downloader
from hvacf.sources.download.transport import MAX_CONNECTION_COUNT
from hvacf.sources.images import IMAGE_EXTENSIONS
from hvacf.sources.schema import InputSchema
from hvacf.sources.table import TableSource
from hvacf.vision.decode import IMAGE_FORMATS

MAX_ITEM_ID_BYTES = 200  # a file name has at most 255, including its prefix and extension
SAVED = "saved"
PRESENT = "already there"


def read_image_urls(catalogue_uri: str, url_column: str, settings: InputSettings) -> dict[str, str]:
    """Return the first URL in `url_column` of each item at `catalogue_uri` that is in `settings.category`, by id."""
    category = (settings.category or "").strip().lower()
    source = TableSource.from_uri(catalogue_uri, InputSchema(["item_id"], [url_column, *CATEGORY_COLUMNS], settings))
    urls: dict[str, str] = {}
    for row in source.iterate_rows():
        if row["reason"]:
            continue
        categories = [value.lower() for name in CATEGORY_COLUMNS for value in split_cell(row[name] or "")]
        item_urls = split_cell(row[url_column] or "")
        if item_urls and (not category or category in categories):
            urls.setdefault(row["item_id"], item_urls[0])
    if not urls:
        raise HvacfError(f"{catalogue_uri} has no URL in the column {url_column}: give --url-column")
    return urls


def fetch_images(
    downloader: Downloader, urls: dict[str, str], directory: Path, track_progress: Callable[[range, str], Iterable[int]]
) -> Counter[str]:
    """Download the image of each item in `urls` that has none in `directory`.

    Return the number of items with each status: SAVED, PRESENT, or the reason for a failure.
    """
    present_ids = {path.stem for path in directory.rglob("*") if path.suffix.lower() in IMAGE_EXTENSIONS}

    def fetch_if_missing(item_id: str) -> str:
        if item_id in present_ids:
            return PRESENT
        return _fetch_image(downloader, urls[item_id], item_id, directory)

    executor = ThreadPoolExecutor(MAX_CONNECTION_COUNT)
    try:
        statuses = executor.map(fetch_if_missing, urls)
        return Counter(next(statuses) for _ in track_progress(range(len(urls)), f"fetching {len(urls):,} images"))
    finally:
        executor.shutdown(cancel_futures=True)


def _fetch_image(downloader: Downloader, url: str, item_id: str, directory: Path) -> str:
    """Save `url` in `directory` as `item_id`, with the extension of its format. Return SAVED or why it failed."""
    if not _is_valid_file_name(item_id):
        return "the item id is not a valid file name"
    temporary_path = directory / f".{item_id}"
    try:
        downloader.download_file(url, temporary_path)
    except HvacfError as error:
        return str(error)
    try:
        with Image.open(temporary_path, formats=IMAGE_FORMATS) as image:
            extension = "jpg" if image.format in ("JPEG", "MPO") else str(image.format).lower()
            temporary_path.replace(directory / f"{item_id}.{extension}")
    except OSError, Image.DecompressionBombError:
        temporary_path.unlink()
        return "not an image"
    return SAVED


def _is_valid_file_name(item_id: str) -> bool:
    if "/" in item_id or item_id.startswith("."):
        return False
    return item_id.isprintable() and len(item_id.encode()) <= MAX_ITEM_ID_BYTES
