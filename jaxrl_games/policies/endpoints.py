"""A model behind an OpenAI-compatible endpoint, named as `openai:MODEL@BASE_URL`."""

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

from jaxrl_games.runtime.errors import UsageError
from jaxrl_games.runtime.policy_names import API_KEY, EndpointPolicy
from jaxrl_games.text.tokenizer import Chat

MOST_QUOTED = 200  # characters of a server's complaint
MOST_CHARACTERS = 100_000  # of a reply, whatever the server makes of the token limit
REFUSALS = (400, 422, 500, 501)  # the ways in which servers turn down a field that they do not know


class EndpointError(UsageError):
    """The endpoint gave no answer, after every retry."""


@dataclass(frozen=True)
class Limits:
    concurrency: int = 8
    timeout: float = 120.0  # seconds for one request
    retries: int = 5
    reply_tokens: int = 1024


class Completion(NamedTuple):
    text: str
    cut_off: bool


class Client:
    """Retries are the official client's: on time-outs, lost connections, 429 and 5xx, and after any Retry-After."""

    def __init__(self, policy: EndpointPolicy, limits: Limits, temperature: float, schema: Mapping[str, object] | None):
        import openai

        self.policy = policy
        self.limits = limits
        self.temperature = temperature
        self.schema = schema
        self._key = os.environ.get(API_KEY, "").strip()
        self._limit_field = "max_tokens"
        if not (self._key.isascii() and self._key.isprintable()):
            raise UsageError(f"{API_KEY} holds a character that no key has. Set it again.")
        self._client = openai.OpenAI(
            api_key=self._key or "none", base_url=policy.url, timeout=limits.timeout, max_retries=limits.retries
        )
        self._greeted = False

    def complete(self, chats: Sequence[Chat]) -> list[Completion]:
        import openai

        pool = ThreadPoolExecutor(self.limits.concurrency)
        try:
            first = [self._greet(chats[0])] if chats and not self._greeted else []
            return [*first, *pool.map(self._ask, chats[len(first) :])]
        except (openai.OpenAIError, ValueError) as error:  # a body that is not JSON raises the latter
            raise self._failure(error) from None
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _greet(self, chat: Chat) -> Completion:
        """The first request goes alone, and finds out which fields the server takes."""
        import openai

        while True:
            try:
                answer = self._ask(chat)
                self._greeted = True
                return answer
            except openai.APIStatusError as error:
                if "max_completion_tokens" in str(error.body) and self._limit_field == "max_tokens":
                    self._limit_field = "max_completion_tokens"
                elif self.schema and error.status_code in REFUSALS:
                    self.schema = None
                else:
                    raise

    def _ask(self, chat: Chat) -> Completion:
        fields: dict[str, Any] = {"temperature": self.temperature, self._limit_field: self.limits.reply_tokens}
        if self.schema:
            fields["response_format"] = {"type": "json_schema", "json_schema": {"name": "reply", "schema": self.schema}}
        answer = self._client.chat.completions.create(model=self.policy.model, messages=chat, **fields)  # type: ignore[arg-type]
        if not isinstance(choices := getattr(answer, "choices", None), list):
            raise ValueError("its answer is not a chat completion")
        choice = choices[0] if choices else None
        text = getattr(getattr(choice, "message", None), "content", None)
        cut_off = getattr(choice, "finish_reason", None) == "length"
        return Completion(self._redacted(text)[:MOST_CHARACTERS] if isinstance(text, str) else "", cut_off)

    def _failure(self, error: Exception) -> EndpointError:
        said = " ".join(self._redacted(str(error)).split())[:MOST_QUOTED].rstrip(".")
        cure = f"Check {API_KEY}" if getattr(error, "status_code", 0) in (401, 403) else "Check the server and the name"
        return EndpointError(f"{self.policy.name} failed: {said}.\n{cure}.")

    def _redacted(self, text: str) -> str:
        """Some servers repeat the key. Local ones are given stand-ins such as "x", which are no secret."""
        return text.replace(self._key, "***") if len(self._key) >= 8 else text
