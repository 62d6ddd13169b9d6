"""A Hugging Face dataset as a source. Its audio stays encoded until a job reads it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dtm_zoo.audio import Clip
from dtm_zoo.core.errors import InputError
from dtm_zoo.corpus.manifests import ID, LABEL, SPEAKER, TEXT, first_of, named_cells
from dtm_zoo.corpus.utterance import Utterance


def open_dataset(name: str) -> Any:
    """A `save_to_disk` folder, Parquet files, or `org/name[:config][:split]`, streamed."""
    import datasets

    path, split = Path(name), None
    try:
        if (path / "state.json").is_file() or (path / "dataset_dict.json").is_file():
            found = datasets.load_from_disk(name)
        elif path.is_file():
            found = datasets.load_dataset("parquet", data_files=name, streaming=True)
        else:
            repo, *parts = [name] if path.is_dir() else name.split(":")
            split = parts.pop() if parts else None
            found = datasets.load_dataset(repo, *parts, streaming=True)
    except (OSError, ValueError) as error:
        cause = " ".join(str(error).split())
        raise InputError(f"{name}: no such file or folder, nor a dataset ({cause})") from error
    if not isinstance(found, dict):
        return found
    if split is None and len(found) == 1:
        (split,) = found
    if split not in found:
        raise InputError(f"{name}: name one of its splits: {', '.join(map(str, found))}")
    return found[split]


def read_dataset(dataset: Any, name: str) -> Iterator[Utterance]:
    import datasets

    features = dataset.features or {}
    column = next((key for key, kind in features.items() if isinstance(kind, datasets.Audio)), None)
    if column is None:
        raise InputError(f"{name}: the dataset has no Audio column")
    for index, row in enumerate(dataset.cast_column(column, datasets.Audio(decode=False))):
        audio = row.pop(column) or {}
        cells = named_cells(row)
        key = first_of(cells, ID) or str(index)
        clip: Clip | InputError = InputError(f"{name}: row {key} has no audio")
        if audio.get("bytes") is not None:
            clip = Clip(audio["bytes"], label=f"{name}: row {key}")
        elif audio.get("path", "") and "://" in audio["path"]:
            with datasets.utils.file_utils.xopen(audio["path"], "rb") as file:
                clip = Clip(file.read(), label=f"{name}: row {key}")
        elif audio.get("path"):
            clip = Clip(Path(audio["path"]))
        text, speaker, label = (first_of(cells, names) for names in (TEXT, SPEAKER, LABEL))
        yield Utterance(key, clip, text, speaker, label=label)
