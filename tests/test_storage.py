import gzip
import pickle
import socket

import pytest

from hvacf.errors import HvacfError
from hvacf.storage import Location

SPECIAL_NAMES = ["a b", "100%", "a%20b", "a#b", "a?b=c", "商品é", "a:b", "a\nb"]


@pytest.fixture
def s3_endpoint(monkeypatch):
    """A listening socket, which is the only host that the AWS variables name."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.getsockname()[1]}")
        monkeypatch.setenv("AWS_REGION", "eu-west-2")
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "test")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "test")
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        yield server


@pytest.mark.parametrize("prefix", ["", "file://"])
@pytest.mark.parametrize("name", SPECIAL_NAMES)
def test_special_characters_in_local_path_are_literal(tmp_path, prefix, name):
    path = tmp_path / name / name
    file = Location.from_uri(f"{prefix}{path}")
    file.write_bytes(b"content")

    assert path.read_bytes() == b"content"
    assert file.read_bytes() == b"content"
    assert file.read_buffer().to_pybytes() == b"content"
    assert file.name == name
    assert str(file) == str(path)
    assert file.uri == f"file:{path}"
    assert [entry.path for entry in Location.from_uri(path.parent).list_entries()] == [str(path)]


def test_relative_and_home_paths_become_absolute(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    assert Location.from_uri("a/../b/").path == f"{tmp_path}/b"
    assert Location.from_uri("~/b").path == f"{tmp_path}/home/b"


@pytest.mark.parametrize("scheme", ["s3", "s3a"])
def test_s3_uri_is_normalized_and_key_is_literal(scheme):
    location = Location.from_uri(f"{scheme}://bucket/a b%20?#/")
    assert not location.is_local
    assert location.path == "bucket/a b%20?#"
    assert location.uri == "s3a://bucket/a b%20?#"
    assert str(location / "c") == "s3a://bucket/a b%20?#/c"
    assert location.with_path("bucket/d") == Location.from_uri("s3a://bucket/d")


def test_unsupported_scheme_is_rejected():
    with pytest.raises(HvacfError, match="gs:// is not supported"):
        Location.from_uri("gs://bucket/key")


def test_credentials_in_uri_are_rejected_without_echo():
    with pytest.raises(HvacfError, match="credentials in a URI") as raised:
        Location.from_uri("s3a://user:password@bucket/key")
    assert "password" not in str(raised.value)


def test_location_is_picklable_hashable_and_ordered():
    locations = [Location.from_uri(uri) for uri in ("/a", "/b", "s3a://bucket/a", "s3a://bucket/b")]
    copies = pickle.loads(pickle.dumps(locations))
    assert copies == locations
    assert len({*locations, *copies}) == len(locations)
    assert sorted(locations[1:] + locations[:1]) == locations


def test_constructing_s3_location_and_filesystem_opens_no_connection(s3_endpoint):
    location = Location.from_uri("s3a://bucket/directory") / "file"
    assert location.filesystem.type_name == "s3"
    with pytest.raises(BlockingIOError):
        s3_endpoint.accept()


def test_s3_filesystem_uses_region_and_endpoint_variables(s3_endpoint):
    filesystem = Location.from_uri("s3a://bucket/key").filesystem
    _, (options,) = filesystem.__reduce__()  # the endpoint has no accessor
    assert filesystem.region == "eu-west-2"
    assert options["endpoint_override"] == f"http://127.0.0.1:{s3_endpoint.getsockname()[1]}"


def test_only_read_bytes_decompresses(tmp_path):
    file = Location.from_uri(tmp_path / "a.csv.gz")
    compressed = gzip.compress(b"content")
    file.write_bytes(compressed)
    assert file.read_bytes() == b"content"
    assert file.read_buffer().to_pybytes() == compressed


def test_failed_write_keeps_old_content_and_leaves_no_temporary_file(tmp_path):
    file = Location.from_uri(tmp_path / "file")
    file.write_bytes(b"old")
    with pytest.raises(TypeError):
        file.write_bytes(object())
    assert file.read_bytes() == b"old"
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


def test_copy_creates_parent_directories(tmp_path):
    root = Location.from_uri(tmp_path)
    (root / "source").write_bytes(b"content")
    (root / "source").copy_to(root / "a/b/target")
    assert (tmp_path / "a/b/target").read_bytes() == b"content"


def test_list_entries_is_sorted_and_optionally_recursive(tmp_path):
    root = Location.from_uri(tmp_path)
    for name in ("c", "a/b"):
        (root / name).write_bytes(b"")
    assert [entry.base_name for entry in root.list_entries()] == ["a", "c"]
    assert [entry.base_name for entry in root.list_entries(recursive=True)] == ["a", "b", "c"]
    assert (root / "missing").list_entries() == []


@pytest.mark.parametrize("name", ["directory", "directory/file", "missing"])
def test_delete_accepts_directory_file_and_missing_path(tmp_path, name):
    root = Location.from_uri(tmp_path)
    (root / "directory/file").write_bytes(b"")
    (root / name).delete()
    assert not (root / name).exists()
    assert root.exists()
