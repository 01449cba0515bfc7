"""Telling hosts apart by their names. Nothing here looks one up."""

import ipaddress

from jaxrl_games.runtime.errors import UsageError


class Redirected(UsageError):
    """Only the host that the user named is called, so a redirect is an error."""

    def __init__(self, url: str) -> None:
        super().__init__(f"{url} redirects, and no redirect is followed. Name the server itself.")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
