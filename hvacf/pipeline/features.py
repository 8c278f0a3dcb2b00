"""The features stage: encodes images, or copies precomputed features, into `image_features`."""

import logging
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from pyspark import Accumulator, SparkFiles
from pyspark.accumulators import AddingAccumulatorParam
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from hvacf.data.arrays import MISSING_INDEX, find_indices, sort_unique_ids
from hvacf.errors import HvacfError
from hvacf.pipeline.context import RunContext
from hvacf.pipeline.image_cache import STATUS_UNREADABLE, compute_cache_key, mark_cache_current, read_cached_statuses
from hvacf.pipeline.ingest.parsing import EXAMPLE_COUNT
from hvacf.pipeline.spark.session import translate_spark_errors
from hvacf.pipeline.spark.tables import BatchTransform, RecordBatches, SparkTables
from hvacf.pipeline.stage import record_result
from hvacf.sources.features import FeatureFiles
from hvacf.sources.images import find_images
from hvacf.sources.paths import InputPaths
from hvacf.storage import Location
from hvacf.vision.decode import InvalidImageError, create_thumbnail, crop_center, decode_image
from hvacf.vision.weights import find_weights, get_encoder_name
from hvacf.warehouse.image_features import STATUS_OK, get_effective_date, read_current_rows
from hvacf.warehouse.registry.stage_results import FeaturesResult
from hvacf.warehouse.tables import EVENTS, IMAGE_FEATURES, ITEMS

logger = logging.getLogger(__name__)

IMAGE_BATCH_SIZE = 64  # the decoded images that a task holds in memory

type FailureAccumulator = Accumulator[list[tuple[str, str]]]  # the URI and status of each invalid image


def check_inputs(paths: InputPaths) -> None:
    """Raise HvacfError if the image inputs in `paths` are invalid, so that a run can fail before it writes anything."""
    if paths.images and paths.image_features:
        raise HvacfError("give --images or --image-features, not both")
    if paths.images and not Location.from_uri(paths.images).exists():
        raise HvacfError(f"{paths.images}: no such directory")
    if paths.image_features:
        FeatureFiles.from_uri(paths.image_features)


@record_result(FeaturesResult)
@translate_spark_errors()
def run_features(context: RunContext, paths: InputPaths) -> FeaturesResult:
    """Store the features of the new and changed images in `paths`, and return the counts as of the run date."""
    check_inputs(paths)
    encoded_count = 0
    if paths.images:
        encoded_count = _encode_changed_images(context, paths.images)
    elif paths.image_features:
        encoded_count = _copy_changed_features(context, FeatureFiles.from_uri(paths.image_features))
    statuses = read_current_rows(context.warehouse, context.run_date)["status"]
    status_counts = {entry["values"]: entry["counts"] for entry in pc.value_counts(statuses).to_pylist()}
    image_count = status_counts.pop(STATUS_OK, 0)
    return FeaturesResult(image_count=image_count, encoded_count=encoded_count, skipped_counts=status_counts)


def _select_image_ids(context: RunContext, image_ids: pa.Array) -> pa.Array:
    """Return the `image_ids` to load, or raise HvacfError if too many of them are not item ids."""
    settings = context.settings.input
    catalogue_ids = context.warehouse.read_snapshot(ITEMS, context.run_date)["item_id"].unique()
    item_ids = catalogue_ids
    if not len(catalogue_ids) or not _is_match_sufficient(image_ids, item_ids, settings.max_unmatched_photo_share):
        event_batches = context.warehouse.open_dataset(EVENTS).to_batches(["item_id"])
        item_ids = sort_unique_ids(catalogue_ids, *(batch["item_id"].unique() for batch in event_batches))
    is_matched = find_indices(image_ids, item_ids) != MISSING_INDEX
    if not _is_match_sufficient(image_ids, item_ids, settings.max_unmatched_photo_share):
        unmatched_ids = image_ids.filter(~is_matched)
        raise HvacfError(
            f"{len(unmatched_ids):,} of {len(image_ids):,} photos match no item (the limit is "
            f"input.max_unmatched_photo_share): photos have names like {_format_examples(unmatched_ids)}, "
            f"and items {_format_examples(item_ids)}"
        )
    return image_ids.filter(is_matched) if settings.category else image_ids


def _is_match_sufficient(image_ids: pa.Array, item_ids: pa.Array, max_unmatched_fraction: float) -> bool:
    """Return whether at most `max_unmatched_fraction` of the shorter of `image_ids` and `item_ids` is unmatched.

    An archive also has the images of past items, and a catalogue may have few images.
    """
    match_count = int((find_indices(image_ids, item_ids) != MISSING_INDEX).sum())
    expected_count = min(len(image_ids), len(item_ids))
    return expected_count - match_count <= max_unmatched_fraction * expected_count


def _format_examples(ids: pa.Array) -> str:
    return ", ".join(map(repr, ids[:EXAMPLE_COUNT].to_pylist()))


def _encode_changed_images(context: RunContext, images_uri: str) -> int:
    """Return the number of images encoded, or raise HvacfError if too many cannot be decoded."""
    image_files = find_images(images_uri)
    weights_file = find_weights(context.settings.features.weights)
    item_ids = _select_image_ids(context, pa.array(image_files)).to_pylist()
    encoder_name = get_encoder_name(weights_file)
    directory = Location.from_uri(images_uri)
    warehouse = context.warehouse

    with warehouse.lock_tables(IMAGE_FEATURES):
        cached_statuses = read_cached_statuses(warehouse, context.run_date)
        pending_rows = []
        failures = {}  # the status of each invalid image, by URI
        for item_id in item_ids:
            file = image_files[item_id]
            cache_key = compute_cache_key(encoder_name, file)
            status = cached_statuses.get(cache_key)
            if status is None:
                uri = str(directory.with_path(file.path))
                pending_rows.append({"item_id": item_id, "cache_key": cache_key, "uri": uri})
            elif status != STATUS_OK:
                failures[str(directory.with_path(file.path))] = status
        if pending_rows:  # otherwise Spark is not started
            failures |= _store_valid_images(context, pending_rows, weights_file, encoder_name)
        # The statuses are stored after the check, so that a failed download does not supersede valid features.
        _check_invalid_fraction(context, failures, len(item_ids))
        _store_failures(context, pending_rows, failures, encoder_name)
        mark_cache_current(warehouse)
    return len(pending_rows)


def _store_valid_images(
    context: RunContext, pending_rows: list[dict[str, str]], weights_file: Path, encoder_name: str
) -> dict[str, str]:
    """Store the features of the valid images in `pending_rows`, and return the status of each other one, by URI.

    Each chunk is committed, so an interrupted run resumes.
    """
    pending_count = len(pending_rows)
    logger.info("encoding %s new or changed images", f"{pending_count:,}")
    spark_tables = SparkTables.from_context(context)
    spark_context = spark_tables.spark.sparkContext
    spark_context.addFile(weights_file.absolute().as_uri())
    failures: FailureAccumulator = spark_context.accumulator([], AddingAccumulatorParam([]))
    encode_batches = partial(_encode_batches, weights_file.name, failures)
    chunk_size = context.settings.features.commit_every
    for start in context.track_progress(range(0, pending_count, chunk_size), f"encoding {pending_count:,} images"):
        chunk = pa.Table.from_pylist(pending_rows[start : start + chunk_size])
        rows = spark_tables.spark.createDataFrame(chunk).repartition(spark_tables.parallelism)
        _append_features(context, spark_tables, rows, encoder_name, encode_batches)
        logger.info("encoded %s of %s images", f"{start + len(chunk):,}", f"{pending_count:,}")
    return dict(failures.value)


def _check_invalid_fraction(context: RunContext, failures: dict[str, str], image_count: int) -> None:
    if len(failures) > context.settings.input.max_invalid_photo_share * image_count:
        examples = "; ".join(f"{uri}: {status}" for uri, status in sorted(failures.items())[:EXAMPLE_COUNT])
        raise HvacfError(
            f"{len(failures):,} of {image_count:,} photos cannot be decoded "
            f"(the limit is input.max_invalid_photo_share): {examples}"
        )


def _store_failures(
    context: RunContext, pending_rows: list[dict[str, str]], failures: dict[str, str], encoder_name: str
) -> None:
    """Append a row without features for each of `pending_rows` whose URI has a status in `failures`."""
    failed_rows = [row | {"status": failures[row["uri"]]} for row in pending_rows if row["uri"] in failures]
    if failed_rows:
        valid_from = get_effective_date(context.warehouse, context.run_date)
        shared_cells = {"valid_from": valid_from, "encoder": encoder_name, "encoded_at": datetime.now(UTC)}
        context.warehouse.append_rows(IMAGE_FEATURES, [row | shared_cells for row in failed_rows])


def _encode_batches(weights_name: str, failures: FailureAccumulator, batches: RecordBatches) -> RecordBatches:
    for batch in batches:
        for start in range(0, len(batch), IMAGE_BATCH_SIZE):
            yield from _encode_batch(weights_name, batch.slice(start, IMAGE_BATCH_SIZE), failures)


def _encode_batch(weights_name: str, batch: pa.RecordBatch, failures: FailureAccumulator) -> RecordBatches:
    """Yield the rows of `batch` whose `uri` is a valid image, with its features. Add the others to `failures`."""
    row_indices = []
    crops = []
    thumbnails = []
    for row_index, uri in enumerate(batch["uri"].to_pylist()):
        try:
            image = decode_image(Location.from_uri(uri).read_bytes())
        except InvalidImageError as error:
            failures.add([(uri, str(error))])
        except OSError:
            failures.add([(uri, STATUS_UNREADABLE)])
        else:
            row_indices.append(row_index)
            crops.append(crop_center(image))
            thumbnails.append(create_thumbnail(image))
    if crops:
        from hvacf.vision.encoder import load_worker_encoder  # torch takes seconds to import, and only tasks need it

        encoder = load_worker_encoder(SparkFiles.get(weights_name))
        columns = {name: batch[name].take(row_indices) for name in batch.column_names}
        features = pa.array(list(encoder.encode_images(crops)))
        yield pa.record_batch(
            columns | {"status": [STATUS_OK] * len(crops), "features": features, "thumbnail": thumbnails}
        )


def _copy_changed_features(context: RunContext, source: FeatureFiles) -> int:
    """Return the number of rows copied from `source`."""
    spark_tables = SparkTables.from_context(context)
    spark = spark_tables.spark
    selected_ids = spark.createDataFrame(pa.table({"item_id": _select_image_ids(context, source.ids)}))
    rows = (
        spark_tables.read_files(source.files, source.read_file, source.arrow_schema)
        .join(F.broadcast(selected_ids), "item_id", "left_semi")
        .withColumns(
            {
                "cache_key": F.hex(F.xxhash64("item_id", "features")),
                "status": F.lit(STATUS_OK),
                "thumbnail": F.lit(None).cast("binary"),
            }
        )
    )
    with context.warehouse.lock_tables(IMAGE_FEATURES):
        current_rows = read_current_rows(context.warehouse, context.run_date)
        cached_keys = spark.createDataFrame(current_rows.select(["cache_key"]))
        changed_rows = rows.join(F.broadcast(cached_keys), "cache_key", "left_anti")
        return _append_features(context, spark_tables, changed_rows, f"precomputed/{source.dimension}")


def _append_features(
    context: RunContext, spark_tables: SparkTables, rows: DataFrame, encoder_name: str, transform: BatchTransform = iter
) -> int:
    rows = rows.withColumns({"encoder": F.lit(encoder_name), "encoded_at": F.lit(datetime.now(UTC))})
    valid_from = get_effective_date(context.warehouse, context.run_date)
    return spark_tables.append_rows(IMAGE_FEATURES, valid_from, rows, transform)
