"""Discovery of image files, which are named `<item_id>.<extension>`."""

from pathlib import PurePosixPath

from pyarrow import fs

from hvacf.errors import HvacfError
from hvacf.storage import Location

IMAGE_EXTENSIONS = (".jpg", ".jpeg", ".png", ".webp", ".avif", ".gif", ".bmp", ".tif", ".tiff")


def find_images(uri: str) -> dict[str, fs.FileInfo]:
    """Return each item's image file at any depth under the directory `uri`, by item id. The first by path is used."""
    directory = Location.from_uri(uri)
    if directory.get_info().type != fs.FileType.Directory:
        raise HvacfError(f"{uri}: no such directory")
    images: dict[str, fs.FileInfo] = {}
    for entry in directory.list_entries(recursive=True):
        is_hidden = "/." in entry.path.removeprefix(directory.path)
        if entry.is_file and not is_hidden and entry.path.lower().endswith(IMAGE_EXTENSIONS):
            images.setdefault(PurePosixPath(entry.path).stem, entry)
    if not images:
        raise HvacfError(f"{uri} contains no images named <item_id>.jpg, .png, .webp or similar")
    return images
