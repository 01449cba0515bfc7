"""Fetching models from Hugging Face, and uploading to it."""

from collections.abc import Sequence
from http import HTTPStatus
from pathlib import Path

import huggingface_hub as hub

from models import ModelError
from models.families import from_hugging_face
from models.sources import CONFIG, INDEX, read_config, weight_files

TOKENIZER = ("tokenizer.json", "tokenizer_config.json")
SMALL_FILES = (
    *("generation_config.json", "chat_template.jinja", "special_tokens_map.json", "added_tokens.json"),
    *("tokenizer.model", INDEX, *TOKENIZER),  # the tokenizer last, so that a download cut short is not whole
)
DOWNLOAD = "fetch it with `hf download ID --local-dir DIR` and give the folder"
LOG_IN = "log in with `hf auth login` or HF_TOKEN"


class Unreachable(ModelError):
    """The hub did not give the model."""


def locate(model: str, weights: bool = True) -> Path:
    """The folder of a model, given as a folder or a hub id. A model in the cache needs no network."""
    if Path(model).is_dir():
        return Path(model)
    if model.startswith((".", "/", "~")) or model.count("/") != 1:
        raise ModelError(f"There is no model folder {model!r}. Give a folder, or a hub id like OWNER/NAME.")
    try:
        config = hub.try_to_load_from_cache(model, CONFIG)
        if not isinstance(config, str):
            config = hub.hf_hub_download(model, CONFIG)
        folder = Path(config).parent
        from_hugging_face(read_config(folder / CONFIG))  # refuse an unsupported model before its weights are fetched
        if not _is_whole(folder, weights):
            _fetch(model, folder, SMALL_FILES)
            _fetch(model, folder, [str(path.relative_to(folder)) for path in weight_files(folder) * weights])
        return folder
    except ModelError:
        raise
    except hub.errors.RemoteEntryNotFoundError:
        raise ModelError(f"{model} has no {CONFIG}. If it is an adapter, {DOWNLOAD}.") from None
    except Exception as error:  # the hub's and its HTTP client's errors share no narrower base
        raise Unreachable(
            f"There is no folder {model!r}, and no such model came from Hugging Face ({type(error).__name__}).\n"
            f"Check the name and the network. If it is gated, accept its terms and {LOG_IN}. Or give a folder that "
            "holds it."
        ) from None


def writable_files(repository: str) -> list[str]:
    """The files of a repository that we may write to. One that does not exist is created, as a private one."""
    if repository.count("/") != 1:
        raise ModelError(f"The hub id {repository!r} should look like OWNER/NAME.")
    try:
        hub.create_repo(repository, private=True, exist_ok=True)
        hub.auth_check(repository, write=True)
        return hub.list_repo_files(repository)
    except Exception as error:
        raise ModelError(
            f"Cannot write to {repository} on Hugging Face ({type(error).__name__}).\n"
            f"Check the name and the network, and {LOG_IN}, using a token that may write."
        ) from None


def upload(folder: Path, repository: str, message: str) -> None:
    try:
        hub.upload_folder(repo_id=repository, folder_path=folder, commit_message=message)
    except Exception as error:
        raise ModelError(
            f"The upload to {repository} failed ({type(error).__name__}).\n"
            f"The files are intact in {folder}; `hf upload` can send them."
        ) from None


def _fetch(model: str, folder: Path, names: Sequence[str]) -> None:
    """Those files that the repository has, from the commit after which the cache names the folder.

    Each is asked for by name: where a mirror cannot list a commit, `snapshot_download` silently fetches nothing.
    """
    for name in names:
        try:
            hub.hf_hub_download(model, name, revision=folder.name)
        except OSError as error:  # a mirror's bare 404 comes wrapped as a failure to connect
            answers = (getattr(each, "response", None) for each in (error, error.__cause__))
            if not any(answer is not None and answer.status_code == HTTPStatus.NOT_FOUND for answer in answers):
                raise


def _is_whole(folder: Path, weights: bool) -> bool:
    tokenizer = [folder / name for name in TOKENIZER]
    return all(path.exists() for path in weight_files(folder) * weights + tokenizer)
