"""OpenEnv's own server around a small game: python -m tests.peers.openenv_server SOCKET CAPACITY"""

import socket
import sys

import uvicorn
from openenv.core.env_server import Action, Environment, Observation, State, create_fastapi_app


class Say(Action):
    message: str


class Heard(Observation):
    text: str


class Chatter(Environment):
    """Two turns, each of which pays for the vowels in the reply."""

    SUPPORTS_CONCURRENT_SESSIONS = True

    def reset(self, seed=None, **_):
        self.turn = 0
        return Heard(text=f"Say something about the number {seed % 100}.")

    def step(self, action, **_):
        self.turn += 1
        return Heard(text="Say more.", reward=sum(map(action.message.count, "aeiou")) / 10, done=self.turn == 2)

    @property
    def state(self):
        return State()


if __name__ == "__main__":
    app = create_fastapi_app(Chatter, Say, Heard, max_concurrent_envs=int(sys.argv[2]))
    uvicorn.Server(uvicorn.Config(app, log_level="error")).run([socket.socket(fileno=int(sys.argv[1]))])
