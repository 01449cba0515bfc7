"""Fetching models from Hugging Face."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path

import huggingface_hub as hub

from models import ModelError, peft
from models.families import from_hugging_face
from models.sources import CONFIG, INDEX, PROCESSOR_FILES, read_config, weight_files

TOKENIZER = ("tokenizer.json", "tokenizer_config.json")
TOKENIZER_FILES = (
    *("chat_template.jinja", "special_tokens_map.json", "added_tokens.json"),
    *("tokenizer.model", "vocab.json", "merges.txt"),
    *TOKENIZER,  # last, so that a download cut short is not whole
)
SMALL_FILES = ("generation_config.json", INDEX, *PROCESSOR_FILES, *TOKENIZER_FILES)
HUB_ID = re.compile(r"\w[\w.-]*/[\w.-]+")
LOG_IN = "log in with `hf auth login` or HF_TOKEN"


class Unreachable(ModelError):
    """The hub did not give the model."""


def is_id(model: str) -> bool:
    """A folder of the same name comes first."""
    return bool(HUB_ID.fullmatch(model)) and not Path(model).exists()


def locate(model: str, weights: bool = True) -> Path:
    """The folder of a model, given as a folder or a hub id. A model in the cache needs no network."""
    if Path(model).is_dir():
        return Path(model)
    if not is_id(model):
        raise ModelError(f"There is no model folder {model!r}. Give a folder, or a hub id like OWNER/NAME.")
    folder = cached(model, [CONFIG]) or latest(model, [CONFIG])
    from_hugging_face(read_config(folder / CONFIG))  # refuse an unsupported model before its weights are fetched
    if not is_whole(folder, weights):
        fetch(model, folder, SMALL_FILES)
        fetch(model, folder, [str(path.relative_to(folder)) for path in weight_files(folder) * weights])
    return folder


def cached(model: str, configs: Sequence[str] = (CONFIG, peft.CONFIG)) -> Path | None:
    """The cache's folder for the commit that was fetched last, if it holds one of `configs`."""
    with _reaching(model):
        found = (hub.try_to_load_from_cache(model, name) for name in configs)
        return next((Path(path).parent for path in found if isinstance(path, str)), None)


def latest(model: str, configs: Sequence[str] = (CONFIG, peft.CONFIG)) -> Path:
    """The cache's folder for the newest commit, with the first of `configs` that it has.

    Without a network, the client gives the commit that was fetched last.
    """
    with _reaching(model):
        for name in configs:
            if path := _download(model, name, None):
                return path.parent
    raise Unreachable(f"There is no folder {model!r}, and Hugging Face has no {' or '.join(configs)} under that name.")


def fetch(model: str, folder: Path, names: Sequence[str]) -> None:
    """Those files that the repository has, from the commit after which the cache names the folder.

    Each is asked for by name: where a mirror cannot list a commit, `snapshot_download` silently fetches nothing.
    """
    with _reaching(model):
        for name in names:
            if hub.try_to_load_from_cache(model, name, revision=folder.name) is None:  # neither here nor known absent
                _download(model, name, folder.name)


def is_whole(folder: Path, weights: bool = True) -> bool:
    tokenizer = [folder / name for name in TOKENIZER]
    return all(path.exists() for path in weight_files(folder) * weights + tokenizer)


def _download(model: str, name: str, commit: str | None) -> Path | None:
    """None if the repository has no such file."""
    try:
        return Path(hub.hf_hub_download(model, name, revision=commit))
    except hub.errors.RepositoryNotFoundError:
        raise
    except OSError as error:  # a mirror's bare 404 comes wrapped as a failure to connect
        answers = (getattr(each, "response", None) for each in (error, error.__cause__))
        if not any(answer is not None and answer.status_code == HTTPStatus.NOT_FOUND for answer in answers):
            raise
        return None


@contextmanager
def _reaching(model: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the hub's and its HTTP client's errors share no narrower base
        raise Unreachable(
            f"There is no folder {model!r}, and no such model came from Hugging Face ({type(error).__name__}).\n"
            f"Check the name and the network. If it is gated, accept its terms and {LOG_IN}. Or give a folder that "
            "holds it."
        ) from None
