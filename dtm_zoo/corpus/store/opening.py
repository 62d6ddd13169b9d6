"""Opening a token dataset for writing: one writer for each job, and only the same settings."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from dtm_zoo.core.errors import InputError
from dtm_zoo.core.files import sole_writer
from dtm_zoo.core.recipes import differences
from dtm_zoo.corpus.storage import is_local
from dtm_zoo.corpus.store import layout
from dtm_zoo.corpus.store.card import folder_lock
from dtm_zoo.corpus.store.layout import INFO, DatasetInfo


def held_info(folder: Path, wanted: DatasetInfo) -> DatasetInfo | None:
    """What the folder holds, if anything. Another model, settings or use is an InputError."""
    if not (folder / INFO).is_file():
        names = [name for group in layout.contents(folder) for name in group]
        # On a bucket, another job may have begun between the two looks.
        if INFO not in names and any(not name.startswith(".") for name in names):
            raise InputError(f"{folder}: not empty, and not a token dataset; use a new folder")
        return None
    held = layout.read_info(folder)
    changed = list(differences(held.settings, wanted.settings))
    if held.space != wanted.space:
        changed = [
            f"model: {held.model} ({held.space.fingerprint}) -> "
            f"{wanted.model} ({wanted.space.fingerprint})"
        ]
    if changed:
        raise InputError(f"{folder}: made with other settings ({'; '.join(changed)})")
    return held


def record_source(folder: Path, wanted: DatasetInfo) -> None:
    """Create the dataset, or note where the source of one of its splits lies now."""
    with folder_lock(folder):
        held = held_info(folder, wanted) or wanted
        now = {"format_version": wanted.format_version, "sources": held.sources | wanted.sources}
        layout.write_settings(folder / INFO, held.model_copy(update=now))


@contextmanager
def sole_job(folder: Path, split: str, job: tuple[int, int]) -> Iterator[None]:
    """Be the only writer of job i/n of a split. A bucket has no locks, so there none is held."""
    index, count = job
    with ExitStack() as stack:
        if is_local(folder):
            with folder_lock(folder):
                locks = folder / ".locks"
                refusal = f"{folder}: another process is writing shard {index}/{count} of '{split}'"
                stack.enter_context(sole_writer(locks / f"{split}.{index}.{count}", refusal))
                for lock in locks.glob(f"{split}.*.*"):
                    if lock.suffix != f".{count}":  # Its shards would overlap ours.
                        refusal = f"{folder}: another process is writing '{split}' in other shards"
                        with sole_writer(lock, refusal):
                            pass
        yield
