"""TextArena and OpenEnv as environments."""

import json
import random
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from importlib import import_module
from typing import Any, cast
from urllib.parse import urlsplit

from jaxrl_games.runtime.errors import UsageError
from jaxrl_games.runtime.outbound import hosts

SCHEMES = {"http": "ws", "https": "wss", "ws": "ws", "wss": "wss"}
BREAKDOWNS = ("EXECUTION_ERROR", "SESSION_ERROR")  # OpenEnv's codes for a failure of the server's own


class TextArena:
    system_prompt = "Play the game. Reply with your move, in the form that the game asks for."

    def __init__(self, game: str, players: int = 0, **options: Any) -> None:
        """Without `players`, the fewest that the game takes."""
        library = _imported("textarena", "textarena")
        self._make = lambda: library.make(game, **options)
        self._luck = random.Random(0).getstate()
        self.players = players or next((count for count in range(1, 16) if self._seats(count)), 1)
        self.reset(0)

    def reset(self, seed: int) -> str:
        with self._own_luck():
            random.seed(seed)
            self._game = self._make()  # its wrappers would remember the last game
            self._game.reset(num_players=self.players, seed=seed)
            self.seat, text = self._game.get_observation()
        # Its games report an illegal move through this method, and leave no sign of one that outlasts the step.
        state = self._game.state
        state.set_invalid_move = partial(self._rejecting, state.set_invalid_move)
        return text

    def step(self, reply: str) -> tuple[str, list[float], bool]:
        self.last_reply_valid = True
        with self._own_luck():
            if self._game.step(action=reply)[0]:
                rewards = self._game.close()[0] or {}
                return "", [rewards.get(seat, 0) for seat in range(self.players)], True
            self.seat, text = self._game.get_observation()
        return text, [0] * self.players, False

    def _rejecting(self, report: Callable[..., object], *args: object, **options: object) -> object:
        self.last_reply_valid = False
        return report(*args, **options)

    def _seats(self, count: int) -> bool:
        with self._own_luck(), suppress(AssertionError):
            self._make().reset(num_players=count, seed=0)
            return True
        return False

    @contextmanager
    def _own_luck(self) -> Iterator[None]:
        """Its games draw from Python's one generator, and would disturb each other when several run at once."""
        outer = random.getstate()
        random.setstate(self._luck)
        try:
            yield
        finally:
            self._luck = random.getstate()
            random.setstate(outer)


class OpenEnv:
    """It speaks the WebSocket protocol itself: OpenEnv's client reconnects unasked, and so goes on in another game."""

    def __init__(self, url: str, action: str = "message", observation: str = "", timeout: float = 60) -> None:
        """The reply is sent in the field `action`. The model reads the field `observation`, or else all, as JSON."""
        parts = urlsplit(url)
        if parts.scheme not in SCHEMES or not parts.hostname or "@" in url or parts.query or parts.fragment:
            raise UsageError("Name a server as openenv:http://HOST:PORT, without a password or a query.")
        self._url = url
        self._action = action
        self._observation = observation
        self._timeout = timeout
        address = f"{SCHEMES[parts.scheme]}://{parts.netloc}{parts.path.rstrip('/').removesuffix('/ws')}/ws"
        proxy = None if hosts.is_loopback(parts.hostname) else True
        settings = {"proxy": proxy, "open_timeout": timeout, "close_timeout": 1}
        client = _imported("websockets.sync.client", "openenv")
        self._connect = partial(client.connect, address, create_connection=_staying(client, url), **settings)
        self._open = ExitStack()
        self._socket = cast(Any, None)

    def reset(self, seed: int) -> str:
        with suppress(ConnectionError):  # it may have been dropped while the model was learning
            return self._ask("reset", {"seed": seed})[0]
        return self._ask("reset", {"seed": seed})[0]

    def step(self, reply: str) -> tuple[str, float, bool]:
        return self._ask("step", {self._action: reply})

    def close(self) -> None:
        self._socket = None
        self._open.close()

    def _ask(self, kind: str, data: dict[str, Any]) -> tuple[str, float, bool]:
        from websockets.exceptions import ConnectionClosed, WebSocketException

        try:
            self._socket = self._socket or self._open.enter_context(self._connect())
            with suppress(ConnectionClosed):  # a server that is full says so and hangs up
                self._socket.send(json.dumps({"type": kind, "data": data}))
            answer = json.loads(self._socket.recv(self._timeout))
        except (OSError, WebSocketException, json.JSONDecodeError) as error:
            self.close()
            raise ConnectionError(f"{self._url} did not answer ({type(error).__name__})") from None
        result = answer["data"]
        if answer["type"] == "error":
            said = " ".join(f"{result.get('code')}: {result.get('message')}".split())[:300]
            if result.get("code") in BREAKDOWNS:
                self.close()
                raise ConnectionError(f"{self._url} failed in a {kind} with {said.rstrip('.')}")
            cure = "Set the option concurrent to its capacity." if "CAPACITY" in said else "Check the option action."
            raise UsageError(f"{self._url} refused a {kind} with {said}\n{cure}")
        seen = {key: value for key, value in result["observation"].items() if key != "metadata"}
        if self._observation and self._observation not in seen:
            raise UsageError(f"The observations of {self._url} have {', '.join(seen)}, and no {self._observation}.")
        self.last_reply_valid = seen.get("valid") is not False  # as our own server says it
        shown = seen[self._observation] if self._observation else seen
        text = shown if isinstance(shown, str) else json.dumps(shown, ensure_ascii=False)
        return text, result.get("reward") or 0, bool(result.get("done"))


def _staying(client: Any, url: str) -> type:
    """A connection that follows no redirect, so that a game reaches only the server that the user named."""
    from websockets.exceptions import InvalidStatus

    class Connection(client.ClientConnection):
        def handshake(self, *args: Any, **options: Any) -> None:
            try:
                super().handshake(*args, **options)
            except InvalidStatus as error:
                if error.response.status_code // 100 != 3:
                    raise
                raise hosts.Redirected(url) from None

    return Connection


def _imported(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise UsageError(f"This game needs an extra. In the checkout, run: pip install -e '.[{extra}]'") from None
