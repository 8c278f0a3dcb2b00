"""Builds a run's serving index from the catalogue, purchases, images, stock and rules in effect on its date."""

from hvacf.data.arrays import find_indices
from hvacf.errors import HvacfError
from hvacf.pipeline.context import RunContext
from hvacf.pipeline.eligibility import compute_eligibility
from hvacf.pipeline.popularity import PurchaseCounts
from hvacf.pipeline.spark.tables import SparkTables
from hvacf.serving.rules import build_group_limits, get_max_variants, select_best_variants
from hvacf.serving.serving_index import ServingIndex
from hvacf.warehouse.catalogue import Catalogue
from hvacf.warehouse.image_features import read_image_features
from hvacf.warehouse.registry.models import SavedModel


def build_serving_index(context: RunContext, inputs: SparkTables, model: SavedModel) -> ServingIndex:
    """Return the index of `model` for the run date of `context`, from the pinned tables `inputs`."""
    warehouse = inputs.warehouse
    settings = context.settings
    run_date = context.run_date

    stored_catalogue = Catalogue.from_warehouse(warehouse, run_date, model.product_column)
    counts = PurchaseCounts.from_tables(inputs, context.cutoff_micros, stored_catalogue, model.k_core)
    if not counts.item_counts.any():
        raise HvacfError(f"there are no purchases before {run_date}: ingest some with --interactions")
    catalogue = counts.catalogue

    images = None
    if model.encoder_name:
        images = read_image_features(warehouse, run_date, catalogue.ids, model.encoder_name)
    products = counts.build_item_features(images)
    product_indices = find_indices(catalogue.product_ids, products.ids)
    embeddings = model.embedder.embed_items(products)

    eligibility = compute_eligibility(context, warehouse, catalogue.ids, model.product_column)
    is_candidate = eligibility.is_allowed & embeddings.is_known[product_indices]
    if not is_candidate.any():
        raise HvacfError("no item that the model knows is available: check the stock file's ids and the rules")
    max_variants = get_max_variants(settings.rules.max_per, model.product_column)
    eligible_items = select_best_variants(is_candidate, product_indices, counts.item_counts, max_variants)

    return ServingIndex(
        item_ids=catalogue.ids,
        product_indices=product_indices,
        eligible_items=eligible_items,
        embeddings=embeddings,
        trend=products.popularity.compute_trend(model.half_life),
        group_limits=build_group_limits(eligibility.catalogues, eligible_items, settings.rules.max_per),
        cutoff_micros=context.cutoff_micros,
        allow_repeats=settings.score.allow_repeats,
    )
