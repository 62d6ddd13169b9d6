"""The Hugging Face Hub: downloads and uploads whose failures read as one line."""

import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dtm_zoo.core.errors import InputError


@contextmanager
def _explained(subject: str) -> Iterator[None]:
    from huggingface_hub import errors

    try:
        yield
    except InputError:
        raise
    except (ValueError, errors.HTTPError, errors.LocalEntryNotFoundError) as e:
        cause = " ".join(str(e).split())
        raise InputError(f"{subject}: {cause}") from e


def is_repo_id(name: str) -> bool:
    """Whether `name` has the form org/name, and is no local path."""
    return bool(re.fullmatch(r"[\w-]+/[\w.-]+", name, re.ASCII)) and not Path(name).exists()


def read_file(repo_id: str, kind: str, name: str, token: str | None = None) -> bytes | None:
    """A repository's file as it is now; None if there is no such repository or file."""
    from huggingface_hub import HfApi

    api = HfApi(token=token)
    with _explained(repo_id), tempfile.TemporaryDirectory() as cache:
        if not api.file_exists(repo_id, name, repo_type=kind):
            return None
        return Path(
            api.hf_hub_download(repo_id, name, repo_type=kind, cache_dir=cache)
        ).read_bytes()


def download(repo_id: str, kind: str, patterns: Sequence[str], **options: Any) -> Path:
    """The cached folder of one revision. `options` are those of `snapshot_download`."""
    from huggingface_hub import snapshot_download

    with _explained(f"{repo_id}: no such folder, and no such {kind} on the Hub or in its cache"):
        folder = snapshot_download(
            repo_id, repo_type=kind, allow_patterns=list(patterns), **options
        )
    return Path(folder)


def upload(
    folder: Path,
    repo_id: str,
    kind: str,
    patterns: Sequence[str],
    *,
    private: bool,
    token: str | None = None,
    replace: str | list[str] | None = None,
) -> str:
    """Commit the files that match `patterns`, deleting others that match `replace`.

    Nothing is uploaded unless the repository is as visible as `private` asks. A private one is
    made public on request; a public one is never made private, since others may depend on it.
    """
    from huggingface_hub import HfApi

    api = HfApi(token=token)
    with _explained(f"{repo_id}: the upload failed"):
        repo_id = api.create_repo(repo_id, repo_type=kind, private=private, exist_ok=True).repo_id
        if not private and api.repo_info(repo_id, repo_type=kind).private:
            api.update_repo_settings(repo_id, repo_type=kind, private=False)
        if bool(api.repo_info(repo_id, repo_type=kind).private) != private:
            raise InputError(
                f"{repo_id}: this repository is public; to publish there, say so "
                "with --public or private=False"
                if private
                else f"{repo_id}: this repository is private, and could not be made public"
            )
        commit = api.upload_folder(
            repo_id=repo_id,
            repo_type=kind,
            folder_path=folder,
            allow_patterns=list(patterns),
            delete_patterns=replace,
            commit_message="Upload with dtm-zoo",
        )
    return commit.commit_url
