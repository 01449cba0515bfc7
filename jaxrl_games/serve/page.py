"""What the page talks to: a seat that also draws the position, and turns a draft into a legal reply."""

import json
from functools import partial

from openenv.core.env_server import Action, Observation

from jaxrl_games.policies import failed_replies
from jaxrl_games.runtime import cli
from jaxrl_games.serve import controls
from jaxrl_games.serve.environment import Seat
from jaxrl_games.serve.table import Table, Turn
from jaxrl_games.text.automaton import Legal


class Drafted(Action):
    draft: dict[str, int | str]
    send: bool = False  # else the game stays as it is, and only the controls change


class View(Observation):
    position: dict[str, object] | None = None
    controls: list[dict[str, object]]
    reply: str


class Page(Seat):
    def __init__(self, table: Table, legal: Legal) -> None:
        super().__init__(table)
        self._legal = legal

    def step(self, action: Drafted, **_: object) -> Observation:
        view = self._drafted(self.open_turn(), action.draft)
        return self.play(view.reply) if action.send else view

    def seen(self, turn: Turn, valid: bool | None, reward: float | None) -> Observation:
        table, view = self.table, View(controls=[], reply="") if turn.done else self._drafted(turn, {})
        others = failed_replies.summary(turn.others_replies)
        view.position = super().seen(turn, valid, reward).model_dump() | {
            "game": table.name,
            "opponents": table.opponents,
            "failures": failed_replies.in_words(others) if others["failed"] else "",
            "seat": turn.seat,
            "earned": turn.earned,
            "picture": self._picture(turn),
        }
        return view

    def _picture(self, turn: Turn) -> str:
        """A user's game can be played without it."""
        try:
            return self.table.game.picture(turn.sight.observation)
        except Exception as error:
            cli.log(f"warning: the page has no picture, because of {error!r}")
            return ""

    def _drafted(self, turn: Turn, draft: controls.Draft) -> View:
        reply, shown = controls.fill(self.table.game.form, partial(self._legal, turn.sight.allowed), draft)
        return View(controls=shown, reply=json.dumps(reply, ensure_ascii=False))
