import json
import stat

import pyarrow as pa
import pytest

from hvacf.errors import HvacfError
from hvacf.warehouse.registry.erasure_list import ErasureList, find_key_file, move_inline_key
from hvacf.warehouse.warehouse import Warehouse


@pytest.fixture
def warehouse(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    return Warehouse.from_uri(str(tmp_path / "w"))


def test_key_is_outside_the_warehouse_and_private(warehouse, tmp_path):
    erasure_list = ErasureList.add_users(warehouse, ["u1"])
    key_file = find_key_file(warehouse)
    assert key_file.is_relative_to(tmp_path / "config")
    assert stat.S_IMODE(key_file.stat().st_mode) == 0o600
    assert stat.S_IMODE(key_file.parent.stat().st_mode) == 0o700
    assert key_file.read_text() not in (tmp_path / "w" / "forgotten.json").read_text()
    assert ErasureList.load(warehouse) == erasure_list


def test_other_host_needs_the_key_file_or_the_variable(warehouse, tmp_path, monkeypatch):
    erasure_list = ErasureList.add_users(warehouse, ["u1"])
    secret = find_key_file(warehouse).read_text()
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "other"))
    with pytest.raises(HvacfError, match=r"copy that file .* or set HVACF_FORGET_KEY"):
        ErasureList.load(warehouse)
    with pytest.raises(HvacfError, match="copy that file"):
        ErasureList.add_users(warehouse, ["u2"])
    monkeypatch.setenv("HVACF_FORGET_KEY", secret)
    assert ErasureList.load(warehouse) == erasure_list


def test_key_from_variable_is_written_nowhere(warehouse, tmp_path, monkeypatch):
    monkeypatch.setenv("HVACF_FORGET_KEY", "a secret")
    ErasureList.add_users(warehouse, ["u1"])
    assert find_key_file(warehouse) is None
    assert not (tmp_path / "config").exists()


def test_inline_key_works_and_is_moved_out(warehouse, tmp_path):
    erasure_list = ErasureList.add_users(warehouse, ["u1"])
    key_file = find_key_file(warehouse)
    list_file = tmp_path / "w" / "forgotten.json"
    stored = json.loads(list_file.read_text())
    secret = key_file.read_text()
    list_file.write_text(json.dumps({"key": secret, "check": stored["check"], "digests": stored["digests"]}))
    key_file.unlink()
    assert ErasureList.load(warehouse) == erasure_list
    assert move_inline_key(warehouse)
    assert secret not in list_file.read_text()
    assert ErasureList.load(warehouse) == erasure_list


@pytest.mark.parametrize("directory_name", ["w/config", "file"])
def test_no_digest_is_written_if_the_key_cannot_be(warehouse, tmp_path, monkeypatch, directory_name):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / directory_name))
    with pytest.raises(HvacfError, match="set XDG_CONFIG_HOME"):
        ErasureList.add_users(warehouse, ["u1"])
    assert not (tmp_path / "w").exists()


def test_blank_id_matches_no_guest(warehouse):
    erasure_list = ErasureList.add_users(warehouse, ["u1", ""])
    assert erasure_list.match_ids(pa.array(["u1", "", None])).tolist() == [True, False, False]
    assert not erasure_list.matches_text(",item,soon")


def test_id_with_delimiter_matches_rejected_row(warehouse):
    assert ErasureList.add_users(warehouse, ["u,1"]).matches_text("u,1,item,soon")
