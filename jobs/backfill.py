"""`hvacf backfill` for spark-submit, with the same options."""

from hvacf.cli.app import main

main("backfill")
