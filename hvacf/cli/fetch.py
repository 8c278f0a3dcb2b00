"""`hvacf fetch`: download inputs."""

import shlex
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from hvacf.cli import display, options
from hvacf.data.columns import IMAGE_URL, normalize_column_name
from hvacf.errors import HvacfError

app = typer.Typer(help="Download Amazon's data, or a catalogue's photos. Run it again to resume.", no_args_is_help=True)

MAX_REPORTED_OUTCOMES = 8

OutputDirectory = Annotated[Path, Option("--to", help="The local directory to download into.")]
RequestRate = Annotated[float, Option("--rate", min=0.01, help="The maximum number of requests per second.")]
MaxMegabytes = Annotated[float, Option("--max-mb", min=0, help="The maximum size of one file, in megabytes.")]


@app.command("amazon")
def fetch_amazon_command(
    category: Annotated[str, Argument(help="Such as Clothing_Shoes_and_Jewelry.")],
    output_directory: OutputDirectory,
    edition: Annotated[int, Option("--edition", help="2014, 2018 or 2023.")] = 2014,
    with_image_features: Annotated[
        bool, Option("--image-features", help="Also download the 2014 image features, which are large.")
    ] = False,
    mirror: Annotated[str | None, Option("--mirror", help="A URL that replaces the edition's root URL.")] = None,
    request_rate: RequestRate = 1,
    max_megabytes: MaxMegabytes = 30_000,
) -> None:
    """Download a category's reviews and metadata."""
    from hvacf.sources.download.amazon import fetch_category
    from hvacf.sources.download.client import Downloader

    # The URLs come from this program or from the user, never from a data file.
    downloader = Downloader(request_rate, int(max_megabytes * 1e6), allow_private=True)
    with display.create_progress() as progress:
        progress.add_task(f"fetching {category}", total=None)
        files = fetch_category(downloader, category, edition, output_directory, mirror, with_image_features)
    run_options = shlex.join(f"--{option}={file}" for option, file in files.items())
    display.console.print(f"Next: hvacf run {run_options} --warehouse W", soft_wrap=True)


@app.command("photos")
def fetch_images_command(
    items: Annotated[str, Option("--items", help="The catalogue.")],
    output_directory: OutputDirectory,
    url_column: Annotated[str, Option("--url-column", help="The column of image URLs.")] = IMAGE_URL,
    allow_private: Annotated[bool, Option("--allow-private", help="Also fetch from private networks.")] = False,
    request_rate: RequestRate = 10,
    max_megabytes: MaxMegabytes = 20,
    config: options.Config = None,
    overrides: options.Overrides = None,
) -> None:
    """Download each item's photo."""
    from hvacf.config import load_settings
    from hvacf.sources.download.client import Downloader
    from hvacf.sources.download.images import PRESENT, SAVED, fetch_images, read_image_urls

    settings = load_settings(config, overrides or ())
    urls = read_image_urls(items, normalize_column_name(url_column), settings.input)
    downloader = Downloader(request_rate, int(max_megabytes * 1e6), allow_private)
    with display.create_progress() as progress:
        outcome_counts = fetch_images(
            downloader, urls, output_directory, lambda steps, label: progress.track(steps, description=label)
        )
    most_common = outcome_counts.most_common(MAX_REPORTED_OUTCOMES)
    summary = "; ".join(f"{count:,} {outcome}" for outcome, count in most_common)
    if not (outcome_counts[SAVED] or outcome_counts[PRESENT]):
        raise HvacfError(f"no photo could be fetched: {summary}")
    display.console.print(summary, soft_wrap=True)
