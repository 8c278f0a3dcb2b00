from functools import partial

import pandas as pd
import pytest

from tests.support import invoke_cli, invoke_failing_cli, write_file

REQUESTS_CSV = """\
Question;Like;Only;Among;K
skirts;text:red skirt;kind=skirt|colour=red;;9
important tags;;;user-tags;2.0
"""


def build_ask_arguments(demo_directory, requests_csv, output_path):
    requests_path = write_file(output_path.parent / "requests.csv", requests_csv)
    return ["ask", "--warehouse", demo_directory / "w", "--questions", requests_path, "--output", output_path]


def test_parquet_output_has_results_of_every_request(demo_directory, tmp_path):
    output_path = tmp_path / "results.parquet"
    invoke_cli(*build_ask_arguments(demo_directory, REQUESTS_CSV, output_path))
    results = pd.read_parquet(output_path)
    assert results.groupby("question")["rank"].max().to_dict() == {"important tags": 2, "skirts": 4}
    assert "=new" in set(results.id)


def test_csv_output_escapes_formulas(demo_directory, tmp_path):
    output_path = tmp_path / "results.csv"
    invoke_cli(*build_ask_arguments(demo_directory, REQUESTS_CSV, output_path))
    assert "'=new" in set(pd.read_csv(output_path, dtype=str).id)


def test_invalid_request_error_names_file_and_line(demo_directory, tmp_path):
    arguments = build_ask_arguments(demo_directory, "like\nitem:0001\nitem:none\n", tmp_path / "results.csv")
    failure = invoke_failing_cli(*arguments)
    assert failure.exit_code == 1
    assert "requests.csv line 3: there is no item 'none'" in failure.message


@pytest.mark.parametrize(
    ("file_name", "read_results"),
    [
        ("results.json", pd.read_json),
        ("results.JSONL", partial(pd.read_json, lines=True)),
        ("results.Tsv", pd.read_table),
    ],
)
def test_output_format_follows_extension(demo_directory, tmp_path, file_name, read_results):
    invoke_cli(*build_ask_arguments(demo_directory, "like,k,goes_with\nitem:0001,3,Yes\n", tmp_path / file_name))
    assert read_results(tmp_path / file_name)["rank"].tolist() == [1, 2, 3]


def test_unknown_output_extension_is_an_error(tmp_path):
    failure = invoke_failing_cli(*build_ask_arguments(tmp_path, REQUESTS_CSV, tmp_path / "results.xlsx"))
    assert "results.xlsx: the name must end in one of .csv, .tsv, .json, .jsonl, .parquet" in failure.message
