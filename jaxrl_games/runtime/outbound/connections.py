"""The HTTP client for an endpoint. It calls one host, sends only what that host may have, and waits a bounded time."""

import time
from collections.abc import Iterator
from urllib.parse import urlsplit

import httpx2

from jaxrl_games.runtime.outbound import hosts
from jaxrl_games.runtime.outbound.credentials import Credentials

PLAIN_HEADERS = {"Accept": "application/json", "Content-Type": "application/json", "User-Agent": "jaxrl-games"}
NO_PROXIES = {"http://": None, "https://": None, "all://": None}
DEADLINE = "jaxrl_deadline"


def client(
    url: str, credentials: Credentials, timeout: float, transport: httpx2.BaseTransport | None = None
) -> httpx2.Client:
    """`timeout` is for a whole answer, in seconds. A `transport` stands in for the network."""

    def before_sending(request: httpx2.Request) -> None:
        request.extensions[DEADLINE] = time.monotonic() + timeout
        if not credentials.for_openai:
            request.headers = _own_headers(request, credentials)

    def before_reading(response: httpx2.Response) -> None:
        assert isinstance(response.stream, httpx2.SyncByteStream)
        response.stream = _Timed(response.stream, response.request.extensions[DEADLINE])

    return httpx2.Client(
        follow_redirects=False,
        # A proxy would read a key that is sent in the clear, and has another loopback than ours.
        mounts=NO_PROXIES if hosts.is_loopback(urlsplit(url).hostname or "") else None,
        limits=httpx2.Limits(max_connections=None),  # the caller bounds the requests at once
        event_hooks={"request": [before_sending], "response": [before_reading]},
        transport=transport,
    )


def _own_headers(request: httpx2.Request, credentials: Credentials) -> httpx2.Headers:
    """Made afresh, since the SDK fills any header from the environment, and a later one may read more variables."""
    headers = PLAIN_HEADERS | {"Host": request.url.netloc.decode(), "Content-Length": str(len(request.content))}
    if credentials.key:
        headers["Authorization"] = f"Bearer {credentials.key}"
    return httpx2.Headers(headers)


class _Timed(httpx2.SyncByteStream):
    """The library's time-out is for each read, so a server that sends a space now and then would never meet it."""

    def __init__(self, stream: httpx2.SyncByteStream, deadline: float) -> None:
        self._stream = stream
        self._deadline = deadline

    def __iter__(self) -> Iterator[bytes]:
        for chunk in self._stream:
            if time.monotonic() > self._deadline:
                raise httpx2.ReadTimeout("The answer did not end in time.")
            yield chunk

    def close(self) -> None:
        self._stream.close()
