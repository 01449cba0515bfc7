"""What is turned away before OpenEnv sees it: other sites' requests, and messages that are large, deep or malformed.

OpenEnv would hang up on some such messages, and its client would then reconnect unasked and lose the game.
"""

import json
from contextlib import suppress
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from jaxrl_games.runtime.outbound import hosts

MOST_BYTES = 32 * 1024  # of a message that is read
MOST_RECEIVED = 1024 * 1024  # of one that is even received; a larger one closes the connection
MOST_DEPTH = 8
TYPES = ("reset", "step", "state", "close")


class Guard:
    def __init__(self, app: ASGIApp, loopback: bool) -> None:
        self.app, self.loopback = app, loopback

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def delivered(event: Message) -> None:
            """The client may have left. OpenEnv would then try to send it the error, and fail with a traceback."""
            with suppress(OSError):
                await send(event)

        async def checked() -> Message:
            while (event := await receive())["type"] == "websocket.receive" and (fault := _fault(event.get("text"))):
                error = {"type": "error", "data": {"code": fault[0], "message": fault[1]}}
                await delivered({"type": "websocket.send", "text": json.dumps(error)})
            return event

        if self._is_ours(Headers(scope=scope)):
            await self.app(scope, checked, delivered)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})  # before the handshake, this is a 403
        else:
            await PlainTextResponse("This server does not answer other sites.", 403)(scope, receive, send)

    def _is_ours(self, headers: Headers) -> bool:
        """Another site's script gives itself away by its Origin, or by its Host if it points its name at loopback."""
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        try:
            known = not self.loopback or hosts.is_loopback(urlsplit(f"//{host}").hostname or "")
            return known and (origin is None or urlsplit(origin.lower()).netloc == host)
        except ValueError:
            return False


def _fault(text: str | None) -> tuple[str, str] | None:
    """One of OpenEnv's error codes, and the reason."""
    too_deep = "VALIDATION_ERROR", f"A message may nest at most {MOST_DEPTH} levels."
    if text is None:
        return "INVALID_JSON", "Send JSON as text, not as binary."
    if len(text.encode()) > MOST_BYTES:
        return "VALIDATION_ERROR", f"A message may have at most {MOST_BYTES} bytes."
    try:
        value = json.loads(text)
        json.dumps(value, ensure_ascii=False, allow_nan=False).encode()  # half a surrogate pair fails here
    except RecursionError:
        return too_deep
    except ValueError as error:
        return "INVALID_JSON", f"Invalid JSON: {error}"
    if _deeper(value, MOST_DEPTH):
        return too_deep
    if not isinstance(value, dict) or value.get("type") not in TYPES:
        return "UNKNOWN_TYPE", f"A message is an object whose type is one of: {', '.join(TYPES)}."
    return None


def _deeper(value: object, levels: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    items = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(_deeper(item, levels - 1) for item in items)
