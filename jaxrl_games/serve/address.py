"""Where the server listens. Nothing here imports JAX, so that a port in use is reported at once."""

import errno
import socket
from collections.abc import Iterator
from contextlib import contextmanager

from jaxrl_games.runtime.errors import UsageError


@contextmanager
def reserved(host: str, port: int) -> Iterator[socket.socket]:
    """A bound socket. It refuses connections until `listen`."""
    with _explained(host, port):
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, kind, protocol, _, place = min(found, key=lambda each: each[0] != socket.AF_INET)
        bound = socket.socket(family, kind, protocol)
    with bound:
        with _explained(host, port):
            bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)  # or a restart would have to wait a minute
            bound.bind(place)
        yield bound


def listen(bound: socket.socket) -> None:
    with _explained(*bound.getsockname()[:2]):  # another server may have been quicker to compile
        bound.listen()


def url(bound: socket.socket) -> str:
    host, port = bound.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


@contextmanager
def _explained(host: str, port: int) -> Iterator[None]:
    try:
        yield
    except (OSError, UnicodeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise UsageError(f"Port {port} is taken. Give another with --port, or 0 for any that is free.") from None
        cause = getattr(error, "strerror", None) or "not a host name"
        raise UsageError(f"Cannot listen on {host!r}, port {port} ({cause}). Check --host and --port.") from None
