"""The repository on Hugging Face that an export goes to. It is created only when there is something to put in it."""

import shlex
from dataclasses import dataclass
from pathlib import Path

import huggingface_hub

from jaxrl_games.policies import policy_card
from jaxrl_games.runtime.errors import UsageError
from models import hub, peft, sources


class NotUploaded(UsageError):
    """The export is sound, but did not arrive."""


@dataclass(frozen=True)
class Repository:
    name: str

    def check(self, standalone: bool | None = None) -> None:
        """Refuse one that we may not write to, or whose files would be loaded in place of ours.

        `standalone` is None while the kind of export is not known. This changes nothing on the Hub.
        """
        if not hub.HUB_ID.fullmatch(self.name):
            raise UsageError(f"The hub id {self.name!r} should look like OWNER/NAME.")
        try:
            held = self._files()
        except Exception as error:  # the hub's and its HTTP client's errors share no narrower base
            raise UsageError(
                f"Cannot write to {self.name} on Hugging Face ({type(error).__name__}).\n"
                f"Check the name and the network, and {hub.LOG_IN}, using a token that may write."
            ) from None
        if standalone is not None and (found := _in_the_way(held, standalone)):
            raise UsageError(f"{self.name} already holds another kind of model ({found}). Give another --hub-model-id.")

    def upload(self, folder: Path, message: str, kept_in: Path) -> None:
        """`kept_in` is where the user will find the files afterwards."""
        try:
            huggingface_hub.create_repo(self.name, private=True, exist_ok=True)
            huggingface_hub.upload_folder(repo_id=self.name, folder_path=folder, commit_message=message)
        except Exception as error:
            again = ["hf", "upload", self.name, str(kept_in), ".", "--private"]
            raise NotUploaded(
                f"The upload to {self.name} failed ({type(error).__name__}).\n"
                f"The files are intact, and `{shlex.join(again)}` sends them."
            ) from None

    def _files(self) -> list[str]:
        """Raises if the token may not write to it."""
        try:
            huggingface_hub.auth_check(self.name, write=True)
        except huggingface_hub.errors.RepositoryNotFoundError:
            self._check_may_create()
            return []
        return huggingface_hub.list_repo_files(self.name)

    def _check_may_create(self) -> None:
        account = huggingface_hub.whoami()
        owners = [account["name"], *(organisation["name"] for organisation in account.get("orgs", []))]
        only_reads = account.get("auth", {}).get("accessToken", {}).get("role") == "read"
        if only_reads or self.name.partition("/")[0].lower() not in map(str.lower, owners):
            raise PermissionError


def _in_the_way(held: list[str], standalone: bool) -> str | None:
    """An upload deletes nothing, so only an earlier export of the same kind may be there."""
    if standalone and peft.CONFIG in held:
        return peft.CONFIG
    replaces_ours = standalone and policy_card.POLICY in held
    return sources.CONFIG if sources.CONFIG in held and not replaces_ours else None
