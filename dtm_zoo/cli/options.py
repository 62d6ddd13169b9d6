"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from dtm_zoo.core.errors import InputError

Source = Annotated[
    str,
    Argument(
        help="A folder, manifest, Kaldi directory, shard pattern, URL or Hugging Face dataset."
    ),
]
Model = Annotated[
    str,
    Option(help="A name from `dtm-zoo models`, a folder or a Hub id; add :option=value,... to it."),
]
TokenRate = Annotated[
    float | None, Option(help="Exactly this many tokens a second, in place of the threshold.")
]
Device = Annotated[str, Option(help="cpu, cuda, ...; auto takes a GPU if there is one.")]
Dtype = Annotated[str, Option(help="bfloat16 is faster, and changes some tokens.")]
Jobs = Annotated[int, Option(min=1, help="Workers beside the model.")]
Limit = Annotated[int | None, Option(min=1, help="Only this many utterances, speakers in turn.")]
AudioRoot = Annotated[
    Path | None, Option(help="Where relative paths start, if not at the manifest or Kaldi recipe.")
]
AllowPipes = Annotated[
    bool, Option("--allow-pipes", help="Run the shell commands in a wav.scp that you trust.")
]
Force = Annotated[
    bool, Option("--force", help="Replace existing files that this command did not make.")
]
BAD_FILES_STATUS = 3


def choose_device(device: str, index: int = 0) -> str:
    import torch

    if device in ("auto", "cuda") and torch.cuda.is_available():
        return f"cuda:{index % torch.cuda.device_count()}"
    return "cpu" if device == "auto" else device


def told_apart(names: list[str], specs: list[str]) -> list[str]:
    """Models of one name, such as the zoo's and your own export, go by what was typed for them."""
    pairs = zip(names, specs, strict=True)
    return [name if names.count(name) == 1 else spec for name, spec in pairs]


def refuse_overwrite(source: Path, target: Path) -> None:
    if target.exists() and source.exists() and target.samefile(source):
        raise InputError(f"{target}: the output would overwrite the input")
