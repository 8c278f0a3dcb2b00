"""Writes the archive of a small warehouse that the compatibility tests open.

Run it with a released commit's hvacf, once for each format version. It uses only documented commands and names:

    python create_archive.py /tmp/shop format-1.tar.xz
"""

import json
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd

import hvacf

SETTINGS = """timezone = "Asia/Tokyo"
data.product_column = "style_id"
rules.block = ["s00-red"]
score = { k = 5, similar_k = 3 }
model.dimensions = 8
"""
USER_COUNT = 120
STYLE_COUNT = 24
KINDS = ["dress", "jeans", "shirt"]


def write_inputs(directory):
    """Write the settings and the input files to `directory`. Each user buys one kind of garment."""
    random = np.random.default_rng(0)
    items = pd.DataFrame(
        {"item_id": f"s{style:02}-{colour}", "style_id": f"s{style:02}", "colour": colour, "kind": KINDS[style % 3]}
        for style in range(STYLE_COUNT)
        for colour in ("red", "blue")
    )
    items["title"] = items.colour + " " + items.kind
    users = pd.DataFrame({"user_id": [f"u{index:03}" for index in range(USER_COUNT)]})
    users["favourite"] = [KINDS[index % 3] for index in range(USER_COUNT)]
    users["first_name"] = random.choice(["Firstname-a", "Firstname-b", "Firstname-c"], USER_COUNT)
    events = pd.concat(
        items[items.kind == user.favourite].sample(4, random_state=random)[["item_id"]].assign(user_id=user.user_id)
        for user in users.itertuples()
    )
    events["timestamp"] = pd.Timestamp("2025-03-01") + pd.to_timedelta(random.integers(31 * 24, size=len(events)), "h")
    events["note"] = "unread-column"
    bad_row = "s01-red,u001,2025-03-02,unread-column,unquoted comma\n"
    is_late = events.timestamp >= "2025-03-29"

    directory.mkdir(parents=True)
    (directory / "settings.toml").write_text(SETTINGS)
    (directory / "early.csv").write_text(events[~is_late].to_csv(index=False) + bad_row)
    events[events.timestamp >= "2025-03-27"].to_csv(directory / "late.csv", index=False)  # overlaps early.csv
    items.to_csv(directory / "items.csv", index=False)
    items.loc[items.style_id != "s01", ["item_id"]].to_csv(directory / "stock.csv", index=False)
    users.to_csv(directory / "users.csv", index=False)
    features = list(random.random((len(items), 8), np.float32))
    items[["item_id"]].assign(features=features).to_parquet(directory / "features.parquet")


def write_warehouse(directory):
    """Publish three dates in `directory`/warehouse, and forget one user after the first."""

    def run_hvacf(arguments):
        command = [sys.executable, "-m", "hvacf", *arguments.split(), "--warehouse=warehouse", "--config=settings.toml"]
        subprocess.run(command, cwd=directory, check=True)

    side_inputs = "--items=items.csv --users=users.csv --stock=stock.csv --image-features=features.parquet"
    run_hvacf(f"run --date=2025-03-29 --interactions=early.csv {side_inputs} --set=model.name=hvacf")
    run_hvacf("forget u000")
    run_hvacf("run --date=2025-03-30 --interactions=late.csv --set=model.name=hvacf --set=gate.min_lift_share=0")
    run_hvacf("run --date=2025-03-31 --interactions=late.csv --set=gate.min_lift_share=0")
    shutil.rmtree(directory / "warehouse" / "reports")  # they embed a JavaScript library, and are never read back


def write_expected_answers(directory):
    """Write what the live model of `directory`/warehouse answers to expected.json."""
    model = hvacf.load(directory / "warehouse")
    answers = {
        "version": model.version,
        "recommend": model.recommend("u001", k=5),
        "similar_items": model.similar_items("s02-red", k=3),
        "ask": model.ask("item:s02-red", only="kind=jeans", k=3),
        "explain": model.explain("u001", "s04-blue").score,
    }
    (directory / "expected.json").write_text(json.dumps(answers, indent=2))


if __name__ == "__main__":
    work_directory = Path(sys.argv[1])
    write_inputs(work_directory)
    write_warehouse(work_directory)
    write_expected_answers(work_directory)
    with tarfile.open(sys.argv[2], "w:xz") as archive:
        archive.add(work_directory, ".")
