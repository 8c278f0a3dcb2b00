"""`hvacf fetch` and its HTTP client, against a loopback server that each test starts."""

import io
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from PIL import Image

from hvacf import HvacfError
from hvacf.sources.download import transport
from hvacf.sources.download.client import Downloader
from tests.support import invoke_cli, invoke_failing_cli, write_file


class FileHandler(BaseHTTPRequestHandler):
    """Serves the server's `files` and `redirects`. Each request for a path consumes one of its `faults`."""

    def do_GET(self):
        self.server.requests.append((self.path, self.headers["Range"]))
        faults = self.server.faults.get(self.path)
        fault = faults.pop(0) if faults else None
        if isinstance(fault, HTTPStatus):
            self.write_response(fault, {"Retry-After": self.server.retry_after_seconds})
        elif self.path in self.server.redirects:
            self.write_response(HTTPStatus.FOUND, {"Location": self.server.redirects[self.path]})
        elif self.path in self.server.files:
            self.write_content(self.server.files[self.path], fault)
        else:
            self.write_response(HTTPStatus.NOT_FOUND, {})

    def write_content(self, content, fault):
        etag = f'"{hash(content)}"'
        start = 0
        if self.headers["If-Range"] == etag:
            start = int(self.headers["Range"].removeprefix("bytes=").removesuffix("-"))
        headers = {"ETag": etag}
        if fault != "no length":
            headers["Content-Length"] = len(content) - start
        end = start + 10 if fault == "truncated" else None
        self.write_response(HTTPStatus.PARTIAL_CONTENT if start else HTTPStatus.OK, headers, content[start:end])

    def write_response(self, status, headers, body=b""):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), FileHandler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.files = {}
        server.redirects = {}
        server.faults = {}
        server.retry_after_seconds = 0
        server.requests = []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def sleep_durations(monkeypatch):
    """The rate limiter's sleeps, which return at once, under a clock that stays at 0."""
    durations = []
    monkeypatch.setattr(transport, "time", SimpleNamespace(monotonic=lambda: 0.0, sleep=durations.append))
    return durations


def create_downloader(requests_per_second=100, allow_private=True):
    return Downloader(requests_per_second, max_bytes=100, allow_private=allow_private)


def test_fetch_amazon_resumes_retries_and_skips_existing_files(server, tmp_path):
    reviews_path = "/categoryFiles/Gift_Cards.json.gz"
    metadata_path = "/metaFiles2/meta_Gift_Cards.json.gz"
    server.files = {reviews_path: bytes(range(50)), metadata_path: b"meta"}
    server.faults = {reviews_path: ["truncated"], metadata_path: [HTTPStatus.TOO_MANY_REQUESTS]}
    options = ["--edition", 2018, "--to", tmp_path, "--mirror", server.url, "--rate", 100]
    for _ in range(2):
        invoke_cli("fetch", "amazon", "Gift Cards", *options)
    assert server.requests == [
        (reviews_path, None),
        (reviews_path, "bytes=10-"),
        (metadata_path, None),
        (metadata_path, None),
    ]
    assert {path.name: path.read_bytes() for path in (tmp_path / "2018").iterdir()} == {
        "Gift_Cards.json.gz": bytes(range(50)),
        "meta_Gift_Cards.json.gz": b"meta",
    }


def test_next_download_resumes_after_retries_are_exhausted(server, tmp_path):
    server.files["/a"] = bytes(range(50))
    server.faults["/a"] = ["truncated"] * 4
    with pytest.raises(HvacfError, match="IncompleteRead"):
        create_downloader().download_file(f"{server.url}/a", tmp_path / "a")
    assert not (tmp_path / "a").exists()
    create_downloader().download_file(f"{server.url}/a", tmp_path / "a")
    assert server.requests[-1] == ("/a", "bytes=40-")
    assert (tmp_path / "a").read_bytes() == bytes(range(50))


@pytest.mark.parametrize("faults", [[], [HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE]], ids=["changed", "range refused"])
def test_download_restarts_when_partial_file_is_unusable(server, tmp_path, faults):
    server.files["/a"] = b"the new content"
    server.faults["/a"] = list(faults)
    write_file(tmp_path / ".a.part", "the old")
    write_file(tmp_path / ".a.version", '"old"')
    create_downloader().download_file(f"{server.url}/a", tmp_path / "a")
    assert (tmp_path / "a").read_text() == "the new content"


@pytest.mark.usefixtures("sleep_durations")
@pytest.mark.parametrize(
    ("status", "expected_request_count"), [(HTTPStatus.SERVICE_UNAVAILABLE, 4), (HTTPStatus.FORBIDDEN, 1)]
)
def test_only_transient_status_is_retried(server, tmp_path, status, expected_request_count):
    server.faults["/a"] = [status] * 10
    with pytest.raises(HvacfError, match=str(status.value)):
        create_downloader().download_file(f"{server.url}/a", tmp_path / "a")
    assert len(server.requests) == expected_request_count


def test_proxy_variable_is_used(server, tmp_path, monkeypatch):
    url = f"{server.url}/a"
    server.files[url] = b"from the proxy"  # only a request to a proxy has the whole URL as its path
    monkeypatch.setenv("http_proxy", server.url)
    monkeypatch.setenv("no_proxy", "")
    create_downloader().download_file(url, tmp_path / "a")
    assert (tmp_path / "a").read_text() == "from the proxy"


def test_requests_are_rate_limited(server, tmp_path, sleep_durations):
    server.files["/a"] = b"a"
    downloader = create_downloader(requests_per_second=2)
    for name in "abc":
        downloader.download_file(f"{server.url}/a", tmp_path / name)
    assert sleep_durations == [0, 0.5, 1]


@pytest.mark.parametrize(("retry_after_seconds", "expected_delay"), [(7, 7), (3600, 60)])
def test_retry_after_delays_later_requests(server, tmp_path, sleep_durations, retry_after_seconds, expected_delay):
    server.files["/a"] = b"a"
    server.faults["/a"] = [HTTPStatus.TOO_MANY_REQUESTS]
    server.retry_after_seconds = retry_after_seconds
    downloader = create_downloader(requests_per_second=2)
    for name in "ab":
        downloader.download_file(f"{server.url}/a", tmp_path / name)
    assert sleep_durations == [0, expected_delay, expected_delay + 0.5]


def test_redirect_to_other_scheme_is_refused(server, tmp_path):
    local_path = write_file(tmp_path / "local", "content")
    server.redirects["/a"] = f"file://{local_path}"
    with pytest.raises(HvacfError, match="not an http or https URL"):
        create_downloader().download_file(f"{server.url}/a", tmp_path / "a")
    assert not (tmp_path / "a").exists()


def test_redirect_to_private_address_is_refused(server, tmp_path, monkeypatch):
    def classify_address(_):
        """Treat the loopback server as public until it has received a request."""
        return SimpleNamespace(is_global=not server.requests)

    monkeypatch.setattr(transport, "ipaddress", SimpleNamespace(ip_address=classify_address))
    server.redirects["/a"] = "/b"
    server.files["/b"] = b"b"
    with pytest.raises(HvacfError, match="private network"):
        create_downloader(allow_private=False).download_file(f"{server.url}/a", tmp_path / "a")
    assert server.requests == [("/a", None)]


def test_redirect_loop_is_reported(server, tmp_path):
    server.redirects["/a"] = "/a"
    with pytest.raises(HvacfError, match="Exceeded 10 redirects"):
        create_downloader(requests_per_second=1000).download_file(f"{server.url}/a", tmp_path / "a")


def test_fetch_photos_saves_only_valid_images_inside_output_directory(server, tmp_path, capsys):
    buffer = io.BytesIO()
    Image.new("RGB", (4, 4)).save(buffer, "PNG")
    image = buffer.getvalue()
    large_image = image + bytes(2000)
    server.files = {"/ok": image, "/page": b"<html>", "/large": large_image, "/unsized": large_image}
    server.redirects = {"/moved": "/ok"}
    server.faults = {"/unsized": ["no length"]}
    urls = {name: f"{server.url}/{name}" for name in ("ok", "moved", "page", "large", "unsized", "missing")}
    urls["../outside"] = urls["ok"]
    urls["local"] = f"file://{write_file(tmp_path / 'local.png', image)}"
    items_path = write_file(tmp_path / "items.csv", "item_id,Photo\n" + "\n".join(map(",".join, urls.items())))
    output_directory = tmp_path / "images"
    command = ["fetch", "photos", "--items", items_path, "--url-column", "Photo", "--to", output_directory]

    failure = invoke_failing_cli(*command, "--rate", 1000)
    assert failure.exit_code == 1
    assert "private network" in failure.message
    assert not server.requests

    for _ in range(2):
        invoke_cli(*command, "--rate", 1000, "--max-mb", 0.001, "--allow-private")
    assert sorted(path.name for path in output_directory.iterdir()) == ["moved.png", "ok.png"]
    assert not list(tmp_path.glob("outside*"))
    assert "2 already there; 2 over 0.001 MB" in capsys.readouterr().out
