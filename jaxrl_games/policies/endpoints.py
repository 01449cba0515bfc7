"""A model behind an OpenAI-compatible endpoint, named as `openai:MODEL@BASE_URL`.

The SDK is slow to import, so only the functions that need it do.
"""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from multiprocessing.pool import ThreadPool
from typing import NamedTuple

from jaxrl_games.policies import completions
from jaxrl_games.policies.failed_replies import Cause, Written
from jaxrl_games.runtime import cli
from jaxrl_games.runtime.errors import UsageError
from jaxrl_games.runtime.outbound import credentials, hosts
from jaxrl_games.runtime.policy_names import EndpointPolicy
from jaxrl_games.text.tokenizer import Chat

MOST_QUOTED = 200  # characters of a server's complaint
MOST_CHARACTERS = 100_000  # of a reply, whatever the server makes of the token limit
REFUSALS = (400, 422, 500, 501)  # the ways in which servers turn down a field that they do not know
FIRST_WAIT = 0.5  # seconds before a retry, which double
LONGEST_WAIT = 8
Fields = dict[str, object]
"""Of a request's body."""


class EndpointError(UsageError):
    """The endpoint gave no answer, after every retry."""

    def __init__(self, message: str, cause: Cause = Cause.UNANSWERED) -> None:
        super().__init__(message)
        self.cause = cause


@dataclass(frozen=True)
class Limits:
    concurrency: int = 8
    timeout: float = 120.0  # seconds for one request
    retries: int = 5
    reply_tokens: int = 1024


class Sampling(NamedTuple):
    """How the endpoint is asked to write."""

    temperature: float
    temperature_given: bool = False  # by the user, so that playing at another would be wrong
    schema: Mapping[str, object] | None = None
    thinking_tokens: int | None = None  # None leaves thinking to the server


class Client:
    """Retries are the official client's: on time-outs, lost connections, 429 and 5xx, and after any Retry-After."""

    def __init__(self, policy: EndpointPolicy, limits: Limits, sampling: Sampling) -> None:
        """The options in the endpoint's name take precedence over `limits` and `sampling`."""
        import openai

        from jaxrl_games.runtime.outbound import connections

        options = dict(policy.options)
        own_limits = {field.name: options[field.name] for field in fields(Limits) if field.name in options}
        thinking = options.get("thinking_tokens", sampling.thinking_tokens)
        self.policy = policy
        self.limits = replace(limits, **own_limits)
        self._credentials = credentials.for_endpoint(policy.url, policy.key_variable)
        self._sampling = sampling
        self._most_tokens = self.limits.reply_tokens + (thinking or 0)  # the API counts reasoning against the limit
        self._limit_field = "max_completion_tokens" if self._credentials.for_openai else "max_tokens"
        self._required, self._optional = _fields(sampling, thinking, self._credentials.for_openai)
        self._greeted = False
        self._client = openai.OpenAI(
            api_key=self._credentials.key or "none",  # or it would read OpenAI's
            base_url=policy.url,
            timeout=self.limits.timeout,
            max_retries=self.limits.retries,
            http_client=connections.client(policy.url, self._credentials, self.limits.timeout),
        )

    @property
    def temperature(self) -> float | None:
        """None if the server takes none, and so uses its own."""
        return self._sampling.temperature if "temperature" in self._required | self._optional else None

    @property
    def sends_schema(self) -> bool:
        return "response_format" in self._optional

    def complete(self, chats: Sequence[Chat]) -> list[Written]:
        import openai

        try:
            first = [self._greet(chats[0])] if chats and not self._greeted else []
            # Unlike an executor's, these threads do not keep a command that has failed waiting for a server that hangs.
            with ThreadPool(self.limits.concurrency) as pool:
                return [*first, *pool.imap(lambda chat: self._ask(chat, self._optional), chats[len(first) :])]
        except (openai.OpenAIError, ValueError) as error:  # a body that is not JSON raises the latter
            raise self._failure(error) from None

    def _greet(self, chat: Chat) -> Written:
        """The first request goes alone, and finds out which fields the server takes."""
        import openai

        try:
            answer = self._ask_with_either_limit(chat, self._optional)
        except openai.APIStatusError as error:
            if error.status_code not in REFUSALS or not self._optional:
                raise
            answer = self._ask_field_by_field(chat)
        self._greeted = True
        return answer

    def _ask_field_by_field(self, chat: Chat) -> Written:
        """A field is given up only if the server answers without it, and then fails with it again.

        So an error that had another cause, such as a server that was still starting, costs none.
        """
        import openai

        kept: Fields = {}
        answer = self._ask_with_either_limit(chat, kept)
        for name, value in self._optional.items():
            try:
                answer = self._ask(chat, kept | {name: value})
                kept[name] = value
            except openai.APIStatusError as error:
                if error.status_code not in REFUSALS:
                    raise
                cli.log(f"warning: {self.policy.name} plays without {name}, which it refuses: {self._quoted(error)}.")
        self._optional = kept
        return answer

    def _ask_with_either_limit(self, chat: Chat, optional: Fields) -> Written:
        """Every server knows `max_tokens`, but those that pass a request on to a reasoning model may refuse it."""
        import openai

        try:
            return self._ask(chat, optional)
        except openai.APIStatusError as error:
            if self._limit_field != "max_tokens" or "max_completion_tokens" not in str(error.body):
                raise
        self._limit_field = "max_completion_tokens"
        return self._ask(chat, optional)

    def _ask(self, chat: Chat, optional: Fields) -> Written:
        body = {self._limit_field: self._most_tokens} | self._required | optional
        text, cause = self._read(partial(self._client.chat.completions.create, messages=chat, extra_body=body))
        return Written(self._credentials.hidden_in(text)[:MOST_CHARACTERS], cause)

    def _read(self, create: Callable[..., object]) -> Written:
        """The SDK goes by the status alone, so it does not retry an error that is reported in the body."""
        for tries in range(self.limits.retries):
            try:
                return completions.read(create(model=self.policy.model))
            except completions.ServerError:
                time.sleep(min(FIRST_WAIT * 2**tries, LONGEST_WAIT))
        return completions.read(create(model=self.policy.model))

    def _failure(self, error: Exception) -> EndpointError:
        import openai

        name = self.policy.name
        if isinstance(error, openai.APITimeoutError):
            return EndpointError(
                f"{name} timed out: no answer in {self.limits.timeout:g} s, with {self.limits.retries} retries.\n"
                "Check the server. To wait longer, end the name with #timeout=SECONDS.",
                Cause.TIMED_OUT,
            )
        status = getattr(error, "status_code", 0)
        if status // 100 == 3:
            return EndpointError(str(hosts.Redirected(self.policy.url)))
        cure = "Check the server and the name."
        if status in (401, 403):
            cure = self._credentials.cure
        elif status in REFUSALS and "temperature" in self._required and "temperature" in str(error):
            cure = "Leave out --temperature, and it plays at its own."
        return EndpointError(f"{name} failed: {self._quoted(error)}.\n{cure}")

    def _quoted(self, error: Exception) -> str:
        return " ".join(self._credentials.hidden_in(str(error)).split())[:MOST_QUOTED].rstrip(".")


def _fields(sampling: Sampling, thinking: int | None, for_openai: bool) -> tuple[Fields, Fields]:
    """Those that the server must take, and those that it may refuse."""
    required: Fields = {}
    optional: Fields = {}
    if thinking == 0:
        optional["reasoning_effort"] = "none"
    # OpenAI has no budget of tokens for thinking. These two fields are vLLM's.
    if thinking is not None and not for_openai:
        optional["chat_template_kwargs"] = {"enable_thinking": thinking > 0}
    if thinking and not for_openai:
        optional["thinking_token_budget"] = thinking
    # After the effort, since some models take a temperature only if they do not reason.
    (required if sampling.temperature_given else optional)["temperature"] = sampling.temperature
    if sampling.schema:
        schema = {"name": "reply", "schema": sampling.schema}
        optional["response_format"] = {"type": "json_schema", "json_schema": schema}
    return required, optional
