"""Which settings may leave this machine: none that holds a credential or a local path. Nothing here imports JAX.

Nobody can tell what the options of someone else's game mean. So of those, only what is known to be harmless is kept.
"""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import PurePath, PureWindowsPath
from typing import TypeVar, cast

from jaxrl_games.runtime import plugins
from jaxrl_games.runtime.errors import UsageError
from jaxrl_games.runtime.policy_names import ENDPOINT

Json = TypeVar("Json")

WITHHELD = "<withheld>"
LOCAL = "./"  # stands for the folders of a local path. No Hub id starts so.

OPTIONS = "game_options"
PROSE = ("system_prompt", "prompt", "reply")
PLAYER_LISTS = ("opponents", "lineup")
OPENENV_FIELDS = ("action", "observation")  # options that name a field of the server's messages
LARGEST_HARMLESS = 100_000  # a longer number may be a PIN or an account
SHORTEST_SECRET = 6  # a shorter one cannot be told from the text around it

SECRET_NAME = re.compile(
    r"(?<![a-z])(key|token|pass|pwd|pin|auth|session|dsn)(?![a-z])"
    r"|apikey|secret|passw|passphrase|passcode|credential|authoriz|bearer|cookie"
)
SECRET_VARIABLE = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD)$")
KNOWN_KEYS = re.compile(r"\b(sk-|hf_|gh[pousr]_)[\w-]{20,}")  # OpenAI's, Hugging Face's and GitHub's
PLAIN_WORDS = re.compile(r"[A-Za-z]{1,15}([ _-][A-Za-z]{1,15})*")
PATH_START = re.compile(r"/|~|\.\.?(/|$)|[A-Za-z]:\\")
HUB_ID = re.compile(r"[\w.-]+/[\w.-]+")
URL = re.compile(r"(?P<scheme>\b[A-Za-z][\w+.-]{0,20}://)(?P<rest>[^\s\"'<>]+)")
PATH_IN_TEXT = re.compile(r"(?<![\w/.~<>-])(?P<root>~\w*|/[\w.-]+)/[^\s\"'<>,;)]*[\w/]")
PATH_WORD = re.compile(r"[^\s\"'<>,;/]*[\w)]")
LONGEST_PATH = 1024
ORIGIN_KEY = re.compile(r"name_or_path$|^(hf_|use_auth_|access_)?token$|^api_key$")  # of a model's own files
PATH_KEY = re.compile(r"(path|file|dir|folder)$")


def public(value: Json) -> Json:
    """A copy of JSON-like settings without credentials or local paths.

    A local path becomes `./NAME`, a user's code its label, and whatever else must stay here `WITHHELD`.
    """
    return cast(Json, _public(value, "", _secrets(value)))


def public_text(text: str, settings: object = None) -> str:
    """Free text without local paths or credentials, among them those of `settings`, which it may quote."""
    return _text(text, _secrets(settings))


def public_config(config: Json) -> Json:
    """A model's or a tokenizer's config, without the entries that say where it was loaded from, or with what token."""
    if isinstance(config, list):
        return cast(Json, [public_config(item) for item in config])
    if isinstance(config, dict):
        return cast(Json, {key: public_config(item) for key, item in config.items() if not _tells_origin(key, item)})
    return config


def check_given(options: Mapping[str, object]) -> None:
    """Refuse a game's options if they come from public settings, and one of those that were withheld is still so."""
    if missing := [name for name, value in options.items() if value == WITHHELD]:
        flag = " ".join(f"{name}=VALUE" for name in missing)
        raise UsageError(
            "An export leaves out those options of its game that may be private.\n"
            f"Add --game-options {flag}, with what it was trained on."
        )


def _public(value: object, key: str, secrets: list[str]) -> object:
    """`key` is that of the nearest table."""
    if isinstance(value, Mapping):
        return dict(_entry(value, name, key, secrets) for name in value)
    if isinstance(value, list | tuple):
        items = [_public(item, key, secrets) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if not isinstance(value, str | PurePath):
        return value
    text = str(value)
    if key not in PROSE and " " not in text:
        secrets = []  # a name that equals some option, such as the base model's, does not quote it
    if key in PLAYER_LISTS:
        text = ",".join(_name(player.strip(), key) for player in text.split(","))
    elif key not in PROSE and "\n" not in text:
        text = _name(text, key)
    return _text(text, secrets)


def _entry(table: Mapping[str, object], name: str, key: str, secrets: list[str]) -> tuple[str, object]:
    value = table[name]
    if name == OPTIONS and isinstance(value, Mapping):
        return name, dict(value) | dict.fromkeys(_private_options(table.get("game"), value), WITHHELD)
    if not isinstance(name, str):
        return name, _public(value, key, secrets)
    # Other keys with slashes are the names of metrics.
    if key == "rewards" or PATH_START.match(name) or "://" in name:
        return _name(name, key), _public(value, key, secrets)
    if _is_secret(name, value):
        return name, WITHHELD
    return name, _public(value, key if key == "lineup" else name, secrets)


def _private_options(game: object, options: Mapping[str, object]) -> list[str]:
    if isinstance(game, str) and plugins.is_built_in(game):
        return []  # it takes only numbers and its own words
    known = OPENENV_FIELDS if isinstance(game, str) and isinstance(plugins.parse(game), plugins.OpenEnvServer) else ()
    return [
        name
        for name, value in options.items()
        if _is_secret(name, value) or not (_is_harmless(value) or (name in known and str(value).isidentifier()))
    ]


def _is_harmless(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_harmless, value))
    if isinstance(value, int | float):
        return abs(value) <= LARGEST_HARMLESS
    return value is None or value == ""


def _is_secret(name: str, value: object) -> bool:
    if isinstance(value, Mapping | list | tuple):  # of numbers, it is a metric such as `pass_rate`
        may_be = any(isinstance(leaf, str) for leaf in _leaves(value))
    else:
        may_be = value not in (None, "") and not isinstance(value, bool | float)
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
    return may_be and bool(SECRET_NAME.search(words))


def _name(text: str, key: str) -> str:
    """Of a model, a game, a player or a file."""
    if text.startswith(ENDPOINT):
        # Even the host or the path of an address may be a secret.
        model = text.removeprefix(ENDPOINT).partition("@")[0]
        return f"{ENDPOINT}{_name(model, 'model')}@{WITHHELD}"
    if type(parsed := plugins.parse(text)) is not plugins.Name:
        return parsed.label
    if URL.match(text):
        return WITHHELD
    if _is_path(text, key):
        is_home = text.startswith("~") and "/" not in text.rstrip("/")
        is_home |= os.path.normpath(text) == os.path.expanduser("~")  # whose name is the user's
        return LOCAL + ("" if is_home else PureWindowsPath(text).name)  # which splits at either kind of slash
    return text


def _is_path(text: str, key: str) -> bool:
    if PATH_START.match(text):
        return True
    if "/" not in text:
        return False
    if key == "data" or os.path.exists(text):
        return True
    if HUB_ID.fullmatch(text):
        # A run stores its model's path whole, and an opponent's as it was typed, perhaps in another folder.
        return key in PLAYER_LISTS and not _was_downloaded(text)
    return key in PLAYER_LISTS or " " not in text


def _was_downloaded(hub_id: str) -> bool:
    from huggingface_hub import constants

    return os.path.isdir(os.path.join(constants.HF_HUB_CACHE, "--".join(["models", *hub_id.split("/")])))


def _text(text: str, secrets: list[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, WITHHELD)
    text = KNOWN_KEYS.sub(WITHHELD, text)
    text = URL.sub(_public_url, text)
    for path in _paths_with_spaces(text):
        text = text.replace(path, WITHHELD)
    return PATH_IN_TEXT.sub(_public_path, text)


def _paths_with_spaces(text: str) -> list[str]:
    """Only the disk can tell where such a path ends. The longest come first."""
    found = set()
    for start in PATH_IN_TEXT.finditer(text):
        line = text[start.start() : start.start() + LONGEST_PATH].partition("\n")[0]
        paths = (line[: word.end()] for word in PATH_WORD.finditer(line))
        found |= {path for path in paths if " " in path and os.path.exists(os.path.expanduser(path))}
    return sorted(found, key=len, reverse=True)


def _public_url(url: re.Match[str]) -> str:
    if url["scheme"].lower() == "file://":
        return WITHHELD
    login, _, place = url["rest"].rpartition("@")
    place, mark, _ = place.partition("?")
    return url["scheme"] + f"{WITHHELD}@" * bool(login) + place + f"?{WITHHELD}" * bool(mark)


def _public_path(path: re.Match[str]) -> str:
    """A game's own words may have slashes too, as in "/call/raise"."""
    is_local = os.path.isdir(os.path.expanduser(path["root"]))
    return WITHHELD if is_local else path[0]


def _secrets(settings: object) -> list[str]:
    """The values to take out of any text that quotes them, longest first."""
    variables = (value for name, value in os.environ.items() if SECRET_VARIABLE.search(name))
    found = {*_private_values(settings), *(value for value in variables if not PLAIN_WORDS.fullmatch(value))}
    return sorted((value for value in found if len(value) >= SHORTEST_SECRET), key=len, reverse=True)


def _private_values(value: object) -> Iterator[str]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from _private_values(item)
    elif isinstance(value, Mapping):
        for name, item in value.items():
            if name == OPTIONS and isinstance(item, Mapping):
                # A game's rules may well name its variant, so an option in plain words stays in them.
                for option in _private_options(value.get("game"), item):
                    texts = map(str, _leaves(item[option]))
                    yield from (text for text in texts if not PLAIN_WORDS.fullmatch(text))
            yield from map(str, _leaves(item)) if _is_secret(str(name), item) else _private_values(item)


def _leaves(value: object) -> Iterator[object]:
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _leaves(item)
    else:
        yield value


def _tells_origin(key: str, value: object) -> bool:
    if not isinstance(value, str) or key in ("content", "chat_template", "template"):  # these may be any text
        return False
    if ORIGIN_KEY.search(key) or (PATH_KEY.search(key) and "/" in value):
        return True
    return _text(value, []) != value
