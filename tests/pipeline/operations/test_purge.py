import json
import shutil
import tarfile

import pytest

import hvacf
from tests.pipeline.operations.test_forget import find_entries_containing
from tests.support import PROJECT_DIRECTORY, invoke_cli, invoke_failing_cli, read_table, write_file

pytestmark = pytest.mark.usefixtures("spark")


@pytest.fixture
def warehouse(tmp_path):
    """A warehouse of format 1, which stored first names, a whole rejected row and the key of its erasure list."""
    archive = PROJECT_DIRECTORY / "tests" / "compatibility" / "format-1.tar.xz"
    shutil.unpack_archive(archive, tmp_path, filter=tarfile.data_filter)
    return tmp_path / "warehouse"


def test_purged_data_is_in_no_file_and_live_model_serves(warehouse, capsys):
    secret = json.loads((warehouse / "forgotten.json").read_text())["key"]
    write_file(warehouse / "checkpoints" / "2025-03-31" / "stale", "first_name=Firstname-a")
    expected_version = hvacf.load(warehouse).version
    assert find_entries_containing(warehouse, "Firstname-") == {"users", "models", "checkpoints"}

    invoke_cli("purge", "--warehouse", warehouse)
    output = capsys.readouterr().out
    assert "first_name (the header suggests names)" in output
    assert f"3 customer tags were removed from the model {expected_version}" in output
    assert not find_entries_containing(warehouse, "Firstname-")
    assert not find_entries_containing(warehouse, "unread-column")
    assert not find_entries_containing(warehouse, secret)
    assert read_table(warehouse, "users", "user_id").attributes[0] == {"favourite": "jeans"}
    assert read_table(warehouse, "rejects").line.tolist() == [430]
    model = hvacf.load(warehouse)
    assert model.version == expected_version
    assert model.recommend("u001")[0].source == "model"
    assert len(model.ask("user-tag:favourite=jeans", k=3)) == 3


def test_misspelt_user_column_removes_nothing(warehouse):
    failure = invoke_failing_cli("purge", "--warehouse", warehouse, "--set", 'input.user_columns=["favorite"]')
    assert "has no favorite column (see input.user_columns)" in failure.message
    assert "users" in find_entries_containing(warehouse, "Firstname-")


def test_forget_rewrites_users_of_format_1(warehouse):
    invoke_cli("forget", "u001", "--warehouse", warehouse)
    assert not find_entries_containing(warehouse, "u001")
    assert len(read_table(warehouse, "users")) == 118
    assert json.loads((warehouse / "forgotten.json").read_text())["key"] is None
