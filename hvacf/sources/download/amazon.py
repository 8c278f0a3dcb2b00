"""Downloads of the Amazon review datasets that the McAuley Lab publishes."""

import re
from pathlib import Path
from typing import NamedTuple

from hvacf.errors import HvacfError
from hvacf.sources.download.client import Downloader

MCAULEY_LAB_URL = "https://mcauleylab.ucsd.edu/public_datasets/data"
IMAGE_FEATURES_OPTION = "image-features"


class Edition(NamedTuple):
    """The URLs of one edition of the dataset."""

    root_url: str
    path_templates: dict[str, str]  # by option of `hvacf run`; `{}` is the category


EDITIONS = {
    2014: Edition(
        "https://snap.stanford.edu/data/amazon/productGraph",
        {
            "interactions": "categoryFiles/ratings_{}.csv",
            "items": "categoryFiles/meta_{}.json.gz",
            IMAGE_FEATURES_OPTION: "image_features/categoryFiles/image_features_{}.b",
        },
    ),
    2018: Edition(
        f"{MCAULEY_LAB_URL}/amazon_v2",
        {"interactions": "categoryFiles/{}.json.gz", "items": "metaFiles2/meta_{}.json.gz"},
    ),
    2023: Edition(
        f"{MCAULEY_LAB_URL}/amazon_2023/raw",
        {"interactions": "review_categories/{}.jsonl.gz", "items": "meta_categories/meta_{}.jsonl.gz"},
    ),
}


def fetch_category(
    downloader: Downloader, category: str, edition: int, directory: Path, mirror_url: str | None, with_features: bool
) -> dict[str, Path]:
    """Download the missing files of `category` to `directory`/`edition`, and return the paths by option of `hvacf run`.

    `mirror_url` replaces the edition's root URL. Image features are included only if `with_features`.
    """
    if edition not in EDITIONS:
        raise HvacfError(f"--edition is one of {', '.join(map(str, EDITIONS))}, not {edition}")
    path_templates = EDITIONS[edition].path_templates
    if with_features and IMAGE_FEATURES_OPTION not in path_templates:
        raise HvacfError("only the 2014 edition has image features")
    root_url = (mirror_url or EDITIONS[edition].root_url).rstrip("/")
    category_slug = re.sub(r"\W+", "_", category.replace("&", "and"))
    paths = {}
    for option, template in path_templates.items():
        if option == IMAGE_FEATURES_OPTION and not with_features:
            continue
        url = f"{root_url}/{template.format(category_slug)}"
        path = directory / str(edition) / url.rpartition("/")[2]
        if not path.exists():
            try:
                downloader.download_file(url, path)
            except HvacfError as error:
                raise HvacfError(f"cannot fetch {url}: {error}") from None
        paths[option] = path
    return paths
