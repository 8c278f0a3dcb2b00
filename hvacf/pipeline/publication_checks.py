"""The checks that new lists must pass to replace the live ones. It does not need Spark.

They guard against truncated inputs. A decrease that a correction or a new block explains fails none of them.
"""

import pyarrow as pa

from hvacf.pipeline.context import RunContext
from hvacf.pipeline.eligibility import Eligibility, compute_eligibility
from hvacf.serving.published_run import PublishedRun
from hvacf.warehouse import tables
from hvacf.warehouse.registry.retractions import read_retractions
from hvacf.warehouse.registry.runs import RunRecord, get_live_run
from hvacf.warehouse.warehouse import Warehouse


def find_failed_checks(context: RunContext, run: RunRecord) -> list[str]:
    """Return a message for each check of the `publish` settings of `context` that `run` fails."""
    live_run = get_live_run(context.warehouse)
    if live_run is None:
        return []
    settings = context.settings.publish
    user_failures = []
    if run.user_count < settings.min_customer_share * live_run.user_count:
        user_failures.append(
            f"{run.user_count:,} customers, down from {live_run.user_count:,} (publish.min_customer_share)"
        )
    if run.fallback_fraction > live_run.fallback_fraction + settings.max_fallback_rise:
        user_failures.append(
            f"{run.fallback_fraction:.0%} trending lists, up from {live_run.fallback_fraction:.0%} "
            "(publish.max_fallback_rise)"
        )
    is_short = run.mean_length < settings.min_length_share * min(live_run.mean_length, context.settings.score.k)
    if not (user_failures or is_short):
        return []

    is_corrected = context.is_correction or has_corrected_inputs(context.warehouse, live_run)
    eligibility = _reassess_live_items(context, live_run)
    # Blocked items are left out, since a recall may also remove them from the stock file and the catalogue.
    is_available = eligibility.is_available[~eligibility.is_blocked]
    is_truncated = is_available.sum() < settings.min_length_share * len(is_available)
    has_new_block = eligibility.is_blocked.any()
    # A user who has bought every item that a block leaves has no list.
    has_emptied_lists = has_new_block and not is_truncated and run.user_count < live_run.user_count
    failed_checks = [] if is_corrected or has_emptied_lists else user_failures
    is_length_explained = is_corrected or has_new_block or run.length_settings != live_run.length_settings
    if is_short and (is_truncated or not is_length_explained):
        failed_checks.append(
            f"{run.mean_length:.1f} items a list, down from {live_run.mean_length:.1f} (publish.min_length_share)"
        )
    return failed_checks


def has_corrected_inputs(warehouse: Warehouse, run: RunRecord) -> bool:
    """Return whether a retraction, a forget or a replaced customer file has changed what the published `run` read."""
    if run.published_at and any(retraction.covers_time(run.published_at) for retraction in read_retractions(warehouse)):
        return True
    purged_versions = warehouse.get_purged_versions()
    if any(version < purged_versions.get(name, version) for name, version in run.table_versions.items()):
        return True
    pinned_warehouse = warehouse.pin_versions(run.table_versions)
    if pinned_warehouse.get_versions(tables.USERS) == warehouse.get_versions(tables.USERS):
        return False
    return not _read_users(pinned_warehouse, run).equals(_read_users(warehouse, run))


def _read_users(warehouse: Warehouse, run: RunRecord) -> pa.Table:
    return warehouse.read_snapshot(tables.USERS, run.run_date).select(["user_id", "attributes"]).sort_by("user_id")


def _reassess_live_items(context: RunContext, live_run: RunRecord) -> Eligibility:
    """Return the eligibility, in the run of `context`, of the items that were eligible in `live_run`."""
    published_run = PublishedRun.from_record(context.warehouse, live_run)
    index = published_run.serving_index
    item_ids = index.item_ids.take(index.eligible_items).sort()
    return compute_eligibility(context, context.warehouse, item_ids, published_run.manifest["product_column"])
