"""The Hugging Face Hub: downloads and uploads whose failures read as one line."""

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
    except (errors.HFValidationError, errors.HTTPError, errors.LocalEntryNotFoundError) as e:
        cause = " ".join(str(e).split())
        raise InputError(f"{subject}: {cause}") from e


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
    replace: str | None = None,
) -> str:
    """Commit the files that match `patterns`, deleting others that match `replace`."""
    from huggingface_hub import HfApi

    api = HfApi(token=token)
    with _explained(f"{repo_id}: the upload failed"):
        repo_id = api.create_repo(repo_id, repo_type=kind, private=private, exist_ok=True).repo_id
        if private and not api.repo_info(repo_id, repo_type=kind).private:
            raise InputError(
                f"{repo_id}: this repository is public; to publish there, say so "
                "with --public or private=False"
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
