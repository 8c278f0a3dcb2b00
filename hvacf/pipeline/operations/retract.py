"""Removal of the events that one ingested file added."""

import pyarrow.compute as pc
from pyspark.sql import functions as F

from hvacf.errors import HvacfError
from hvacf.pipeline.context import RunContext
from hvacf.pipeline.ingest.batch_state import BatchState
from hvacf.pipeline.ingest.batches import BATCH_TABLES, BatchRecord, read_batches
from hvacf.pipeline.ingest.removal import remove_events
from hvacf.pipeline.spark.session import translate_spark_errors
from hvacf.pipeline.spark.tables import SparkTables
from hvacf.storage import Location
from hvacf.warehouse.tables import BATCHES, EVENTS
from hvacf.warehouse.warehouse import Warehouse


@translate_spark_errors()
def retract_batch(context: RunContext, name: str) -> int:
    """Remove the batch whose id, file path or file name is `name`, and return the number of events removed.

    An event that another batch also contains is reassigned to that batch. The row in `batches` is deleted last, so an
    interrupted call can be repeated.
    """
    warehouse = context.warehouse
    batch_id = resolve_batch(warehouse, name).batch_id
    with warehouse.lock_tables(*BATCH_TABLES):
        state = BatchState.load(warehouse)
        state.retracted_ids.add(batch_id)
        state.damaged_ids.add(batch_id)  # so that a load after an interrupted call restores the events
        state.save(warehouse)
        initial_event_count = warehouse.open_dataset(EVENTS).count_rows()
        remove_events(SparkTables.from_context(context), F.col("batch") == batch_id)
        other_batches = warehouse.open_dataset(BATCHES).to_table(filter=pc.field("batch") != batch_id)
        warehouse.overwrite_rows(BATCHES, other_batches)
        state.damaged_ids.remove(batch_id)
        state.save(warehouse)
        return int(initial_event_count - warehouse.open_dataset(EVENTS).count_rows())


def resolve_batch(warehouse: Warehouse, name: str) -> BatchRecord:
    """Return the one batch whose id, file path or file name is `name`, if it can be retracted."""
    identifiers = {name, str(Location.from_uri(name))}
    matches = [
        batch
        for batch in read_batches(warehouse)
        if identifiers & {batch.batch_id, batch.file, Location.from_uri(batch.file).name}
    ]
    if not matches:
        raise HvacfError(f"no loaded batch is {name}: `hvacf retract --warehouse W` lists them")
    if len(matches) > 1:
        examples = ", ".join(f"{batch.batch_id} of {batch.run_date}" for batch in matches[-5:])
        raise HvacfError(
            f"{name} has been loaded with {len(matches)} different contents: give a batch id, such as {examples}"
        )
    if not matches[0].can_retract:
        raise HvacfError(
            f"{name} was loaded more than maintenance.keep_batch_days ago, and its overlaps with other batches have "
            "been pruned"
        )
    return matches[0]
