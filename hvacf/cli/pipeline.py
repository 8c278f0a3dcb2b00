"""The commands that run the pipeline, or one stage of it."""

from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from hvacf.cli import display, options
from hvacf.cli.context import open_context
from hvacf.sources.paths import InputPaths

app = typer.Typer()


@app.command("run")
def run_command(
    warehouse: options.Warehouse,
    interactions: options.Interactions = None,
    items: options.Items = None,
    users: options.Users = None,
    stock: options.Stock = None,
    images: options.Images = None,
    image_features: options.ImageFeatures = None,
    run_date: options.RunDate = None,
    input_format: options.InputFormat = None,
    config: options.Config = None,
    overrides: options.Overrides = None,
) -> None:
    """Run every stage: ingest, features, triplets, train, gate, score and report."""
    with open_context(warehouse, config, overrides, run_date, input_format) as context:
        from hvacf.pipeline.runner import run_pipeline

        outcome = run_pipeline(context, InputPaths(interactions, items, users, stock, images, image_features))
    display.show_outcome(outcome)


@app.command("ingest")
def ingest_command(
    warehouse: options.Warehouse,
    interactions: options.Interactions = None,
    items: options.Items = None,
    users: options.Users = None,
    stock: options.Stock = None,
    run_date: options.RunDate = None,
    input_format: options.InputFormat = None,
    config: options.Config = None,
    overrides: options.Overrides = None,
) -> None:
    """Load events, the catalogue, customers and stock."""
    with open_context(warehouse, config, overrides, run_date, input_format) as context:
        from hvacf.pipeline.dates import expand_paths
        from hvacf.pipeline.ingest.stage import run_ingest

        paths = InputPaths(interactions, items, users, stock)
        result = run_ingest(context, expand_paths(context, paths))
    display.show_stage(context, result)


@app.command("features")
def features_command(
    warehouse: options.Warehouse,
    images: options.Images = None,
    image_features: options.ImageFeatures = None,
    run_date: options.RunDate = None,
    config: options.Config = None,
    overrides: options.Overrides = None,
) -> None:
    """Encode new and changed images with Inception V3."""
    with open_context(warehouse, config, overrides, run_date) as context:
        from hvacf.pipeline.dates import expand_paths
        from hvacf.pipeline.features import run_features

        paths = InputPaths(images=images, image_features=image_features)
        result = run_features(context, expand_paths(context, paths))
    display.show_stage(context, result)


@app.command("triplets")
def triplets_command(
    warehouse: options.Warehouse,
    run_date: options.RunDate = None,
    config: options.Config = None,
    overrides: options.Overrides = None,
) -> None:
    """Index the purchases, mark the validation split and sample negatives."""
    with open_context(warehouse, config, overrides, run_date) as context:
        from hvacf.pipeline.triplets import run_triplets

        result = run_triplets(context)
    display.show_stage(context, result)


@app.command("train")
def train_command(
    warehouse: options.Warehouse,
    run_date: options.RunDate = None,
    config: options.Config = None,
    overrides: options.Overrides = None,
) -> None:
    """Train a model on the date's triplets and save it."""
    with open_context(warehouse, config, overrides, run_date) as context:
        from hvacf.pipeline.blocks import require_block_matches
        from hvacf.pipeline.train import run_train

        require_block_matches(context)
        result = run_train(context)
    if result:
        display.show_stage(context, result)


@app.command("gate")
def gate_command(
    warehouse: options.Warehouse,
    run_date: options.RunDate = None,
    config: options.Config = None,
    overrides: options.Overrides = None,
) -> None:
    """Decide whether the date's model may replace the serving model."""
    with open_context(warehouse, config, overrides, run_date) as context:
        from hvacf.pipeline.gate import run_gate

        result = run_gate(context)
    display.show_stage(context, result)


@app.command("score")
def score_command(
    warehouse: options.Warehouse,
    stock: options.Stock = None,
    run_date: options.RunDate = None,
    config: options.Config = None,
    overrides: options.Overrides = None,
) -> None:
    """Publish lists from the serving model, with the current purchases, catalogue, stock and rules."""
    with open_context(warehouse, config, overrides, run_date) as context:
        from hvacf.pipeline.runner import republish_recommendations

        outcome = republish_recommendations(context, stock)
    display.show_outcome(outcome)


@app.command("backfill")
def backfill_command(
    first_date: Annotated[datetime, Option("--from", formats=options.DATE_FORMATS, help="The first run date.")],
    last_date: Annotated[datetime, Option("--to", formats=options.DATE_FORMATS, help="The last run date.")],
    warehouse: options.Warehouse,
    retrain_interval: Annotated[
        int, Option("--retrain-every", min=1, help="Train on every Nth date, and only score the others.")
    ] = 1,
    interactions: options.Interactions = None,
    items: options.Items = None,
    users: options.Users = None,
    stock: options.Stock = None,
    images: options.Images = None,
    image_features: options.ImageFeatures = None,
    input_format: options.InputFormat = None,
    config: options.Config = None,
    overrides: options.Overrides = None,
) -> None:
    """Run a range of dates, each with only the data that existed on that date."""
    with open_context(warehouse, config, overrides, input_format=input_format) as context:
        from hvacf.pipeline.runner import run_backfill

        paths = InputPaths(interactions, items, users, stock, images, image_features)
        for outcome in run_backfill(context, paths, first_date.date(), last_date.date(), retrain_interval):
            display.show_summary(outcome.summary)


@app.command("demo")
def demo_command(
    directory: Annotated[Path, Option("--folder", help="The directory for the inputs and the warehouse.")] = Path(
        "hvacf-demo"
    ),
    only_files: Annotated[bool, Option("--only-files", help="Write the input files, and stop.")] = False,
    overrides: options.Overrides = None,
) -> None:
    """Generate a small shop, run the pipeline on it and show some lists."""
    warehouse_directory = directory / "warehouse"
    with open_context(str(warehouse_directory), None, overrides) as context:
        from hvacf.pipeline.runner import run_pipeline
        from hvacf.serving.api import load
        from hvacf.sources.synthetic.generator import generate_dataset

        dataset = generate_dataset()
        paths = InputPaths(**dataset.write_files(directory / "shop"))
        if only_files:
            return
        outcome = run_pipeline(context, paths)
    display.show_summary(outcome.summary)
    display.show_sample_recommendations(dataset, load(warehouse_directory))
    display.console.print(f"The lists are in the Delta table {warehouse_directory / 'recommendations'}")
    display.show_report_location(outcome.report)
