"""The commands that query the live model."""

import atexit
import gc
import json
import sys
from enum import StrEnum
from typing import Annotated, Any

import typer
from typer import Argument, Option

from hvacf.cli import options
from hvacf.errors import HvacfError
from hvacf.serving.search.request import SEARCH_TARGETS, SearchRequest

app = typer.Typer()

REFERENCE_HELP = "item:ID, user:ID, item-tag:COLUMN=VALUE, user-tag:COLUMN=VALUE, photo:PATH or text:WORDS. Repeatable."


class OutputFormat(StrEnum):
    """The values of `--format`."""

    TABLE = "table"
    JSON = "json"


FormatOption = Annotated[OutputFormat, Option("--format")]
RepeatedText = list[str] | None


@app.command("ask")
def ask_command(
    warehouse: options.Warehouse,
    like: Annotated[RepeatedText, Option("--like", metavar="REF", help=REFERENCE_HELP)] = None,
    unlike: Annotated[RepeatedText, Option("--unlike", metavar="REF", help="A REF to subtract. Repeatable.")] = None,
    among: Annotated[
        str,
        Option("--among", metavar="|".join(SEARCH_TARGETS), help="What to search. With no REF, ranks tags by weight."),
    ] = "items",
    only: Annotated[
        RepeatedText, Option("--only", metavar="COLUMN=VALUE", help="Keep only results with this value. Repeatable.")
    ] = None,
    without: Annotated[
        RepeatedText, Option("--without", metavar="COLUMN=VALUE", help="Drop results with this value. Repeatable.")
    ] = None,
    goes_with: Annotated[
        bool, Option("--goes-with", help="Find what is bought with the --like items, instead of what is similar.")
    ] = False,
    k: Annotated[int, Option("-k", help="The number of results.")] = 10,
    questions_file: Annotated[
        str | None, Option("--questions", help="A file with one question per row, instead of the options above.")
    ] = None,
    output: Annotated[
        str | None, Option("--output", help="A .csv, .tsv, .json, .jsonl or .parquet file for the --questions results.")
    ] = None,
    output_format: FormatOption = OutputFormat.TABLE,
) -> None:
    """Find the items, customers or tags that are most similar to any combination of others."""
    if questions_file and (like or unlike or only or without or goes_with or among != "items"):
        raise HvacfError("with --questions, each question is a row of the file, and only -k applies to them all")
    if output and not questions_file:
        raise HvacfError("--output is for --questions; redirect --format json to save one question's answers")
    _reduce_garbage_collection()
    from hvacf.serving.published_run import PublishedRun
    from hvacf.serving.search.engine import SearchEngine

    if not questions_file:
        request = SearchRequest.from_text(like or (), unlike or (), among, only or (), without or (), k, goes_with)
        answers = SearchEngine(PublishedRun.load_live(warehouse)).run_search(request)
        _print_rows([answer._asdict() for answer in answers], output_format)
        return
    from hvacf.serving.search.batch import run_search_file, select_result_encoder
    from hvacf.storage import Location

    encode_results = select_result_encoder(output) if output else None
    results = run_search_file(SearchEngine(PublishedRun.load_live(warehouse)), questions_file, k)
    if output and encode_results:
        Location.from_uri(output).write_bytes(encode_results(results))
    else:
        _print_rows(results.to_pylist(), output_format)


@app.command("explain")
def explain_command(
    user: Annotated[str, Argument(help="A customer id.")],
    item: Annotated[str, Argument(help="An item id, or a value of data.product_column.")],
    warehouse: options.Warehouse,
    output_format: FormatOption = OutputFormat.TABLE,
) -> None:
    """Show the purchases and tags that contribute to an item's score for a customer."""
    _reduce_garbage_collection()
    from hvacf.cli import display
    from hvacf.serving.published_run import PublishedRun
    from hvacf.serving.search.explain import explain_score
    from hvacf.serving.search.references import ReferenceResolver

    explanation = explain_score(ReferenceResolver(PublishedRun.load_live(warehouse)), user, item)
    if output_format == OutputFormat.JSON:
        print(json.dumps(explanation.to_dict(), indent=2))
    else:
        display.show_explanation(explanation)


def _reduce_garbage_collection() -> None:
    """Skip most collections, including the one at exit: a single query is mostly imports, which leave no garbage."""
    gc.set_threshold(100_000)
    atexit.register(_skip_final_collection)


def _skip_final_collection() -> None:
    # A photo query loads torch, which loads triton. Its nanobind types are freed only by the final collection, and
    # nanobind prints each one that remains as a leak.
    if "torch" not in sys.modules:
        gc.freeze()


def _print_rows(rows: list[dict[str, Any]], output_format: OutputFormat) -> None:
    if output_format == OutputFormat.JSON:
        print(json.dumps(rows, indent=2))
        return
    from hvacf.cli import display

    display.show_search_results(rows)
