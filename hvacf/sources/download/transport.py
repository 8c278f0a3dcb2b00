"""An HTTP session with urllib3's retry policy, a URL check and a rate limit."""

import ipaddress
import socket
import threading
import time
from http import HTTPStatus
from typing import Any, Self

from requests import PreparedRequest, Response, Session
from requests.adapters import HTTPAdapter
from requests.utils import get_environ_proxies
from urllib3 import BaseHTTPResponse, Retry
from urllib3.util import parse_url

from hvacf.errors import HvacfError

INVALID_URL_MESSAGE = "not an http or https URL"
MAX_CONNECTION_COUNT = 8  # kept open for each host
MAX_RETRY_COUNT = 3
MAX_REDIRECT_COUNT = 10
MAX_RETRY_AFTER_SECONDS = 60
TIMEOUT_SECONDS = 60


class RateLimiter:
    """A limit of `requests_per_second`, shared by all threads."""

    def __init__(self, requests_per_second: float) -> None:
        self._interval_seconds = 1 / requests_per_second
        self._next_request_time = 0.0
        self._lock = threading.Lock()

    def wait_for_request(self, min_delay_seconds: float = 0) -> None:
        """Block until the next request is allowed. `min_delay_seconds` also delays the requests queued after it."""
        with self._lock:
            request_time = max(self._next_request_time, time.monotonic() + min_delay_seconds)
            self._next_request_time = request_time + self._interval_seconds
        time.sleep(max(request_time - time.monotonic(), 0))


class RateLimitedRetry(Retry):
    """A retry policy that waits on a RateLimiter, so that a server's Retry-After delays all threads."""

    rate_limiter: RateLimiter

    @classmethod
    def from_rate_limiter(cls, rate_limiter: RateLimiter) -> Self:
        """Return the policy that retries network errors and the statuses 429 and 5xx under `rate_limiter`."""
        retry = cls(
            total=MAX_RETRY_COUNT,
            raise_on_status=False,
            status_forcelist={HTTPStatus.TOO_MANY_REQUESTS, *range(500, 600)},
            backoff_factor=1,
            retry_after_max=MAX_RETRY_AFTER_SECONDS,
        )
        retry.rate_limiter = rate_limiter
        return retry

    def new(self, **options: Any) -> Self:
        retry = super().new(**options)
        retry.rate_limiter = self.rate_limiter
        return retry

    def sleep(self, response: BaseHTTPResponse | None = None) -> None:
        """Wait before a retry. A network error has no `response` and no backoff: a dead host must not delay others."""
        delay_seconds = 0.0
        if response is not None:
            delay_seconds = self.get_retry_after(response) or self.get_backoff_time()
        self.rate_limiter.wait_for_request(delay_seconds)


class GuardedAdapter(HTTPAdapter):
    """Applies `rate_limiter`, `require_allowed_url` and the proxy variables to each request and each redirect."""

    def __init__(self, rate_limiter: RateLimiter, allow_private: bool) -> None:
        retries = RateLimitedRetry.from_rate_limiter(rate_limiter)
        super().__init__(pool_maxsize=MAX_CONNECTION_COUNT, max_retries=retries)
        self._rate_limiter = rate_limiter
        self._allow_private = allow_private

    def send(self, request: PreparedRequest, *_: Any, **__: Any) -> Response:
        url = str(request.url)
        require_allowed_url(url, self._allow_private)
        self._rate_limiter.wait_for_request()
        return super().send(request, stream=True, timeout=TIMEOUT_SECONDS, proxies=get_environ_proxies(url))


def create_session(requests_per_second: float, allow_private: bool) -> Session:
    """Return a session limited to `requests_per_second`, and to public hosts unless `allow_private`."""
    session = Session()
    session.trust_env = False  # it would send the credentials in ~/.netrc to URLs from a catalogue
    session.max_redirects = MAX_REDIRECT_COUNT
    session.headers.update({"User-Agent": "hvacf", "Accept-Encoding": "identity"})
    session.adapters.clear()
    session.mount("", GuardedAdapter(RateLimiter(requests_per_second), allow_private))
    return session


def require_allowed_url(url: str, allow_private: bool) -> None:
    """Raise HvacfError unless `url` is http or https and, without `allow_private`, its host's addresses are public."""
    parsed_url = parse_url(url)
    if parsed_url.scheme not in ("http", "https") or not parsed_url.host:
        raise HvacfError(INVALID_URL_MESSAGE)
    if allow_private:
        return
    host = parsed_url.host.strip("[]")  # which enclose an IPv6 address
    for *_, socket_address in socket.getaddrinfo(host, None):
        if not ipaddress.ip_address(socket_address[0]).is_global:
            raise HvacfError(f"{host} is on a private network: give --allow-private if it is your own")
