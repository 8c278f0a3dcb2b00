"""The options that several commands share."""

from datetime import datetime
from pathlib import Path
from typing import Annotated

from typer import Option

DATE_FORMATS = ["%Y-%m-%d"]

Interactions = Annotated[
    str | None,
    Option(
        "--interactions",
        help="Events with user_id, item_id and timestamp: a file, directory, glob, Delta table or table:db.name.",
    ),
]
Items = Annotated[str | None, Option("--items", help="The catalogue: item_id and any other columns.")]
Users = Annotated[str | None, Option("--users", help="Customers: user_id and any other columns.")]
Stock = Annotated[str | None, Option("--stock", help="Available items: item_id, and optionally a quantity.")]
Images = Annotated[str | None, Option("--images", help="A directory of images named <item_id>.<ext>.")]
ImageFeatures = Annotated[
    str | None, Option("--image-features", help="Parquet with item_id and features, instead of --images.")
]
InputFormat = Annotated[
    str | None,
    Option("--format", help="plain, amazon-2014, amazon-2018, amazon-2023 or hm. By default, detected from the files."),
]

Warehouse = Annotated[str, Option("--warehouse", help="The directory or s3a:// URI that holds the tables and models.")]
RunDate = Annotated[
    datetime | None,
    Option(
        "--date", formats=DATE_FORMATS, help="Use the events before this date. By default, the day after the newest."
    ),
]
Config = Annotated[Path | None, Option("--config", help="A TOML file of settings.")]
Overrides = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Override a setting. Repeatable.")]
