"""`dtm-zoo asr`: the q1 transcriber."""

import json
import signal
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from dtm_zoo.cli.options import Device, choose_device
from dtm_zoo.core.errors import InputError

app = typer.Typer(
    help="Train and run a language model that transcribes tokens.", no_args_is_help=True
)
Split = Annotated[str | None, Option(help="Of the token dataset.")]
Codec = Annotated[str | None, Option("--model", help="The tokens' codec, if it is not bundled.")]


@app.command()
def train(
    out_dir: Path,
    data: Annotated[list[str], Option(help="A token dataset, with all its configs; repeatable.")],
    overrides: Annotated[list[str] | None, Argument(help="Such as lm=NAME or steps=1000.")] = None,
    splits: Annotated[list[str] | None, Option("--split", help="Repeatable.")] = None,
    model: Codec = None,
    cpu: Annotated[bool, Option("--cpu", help="Even if there is a GPU.")] = False,
    pause_at: Annotated[int | None, Option(min=1, help="Save and exit at this step.")] = None,
) -> None:
    """Train a transcriber. The same command resumes; `accelerate launch` spreads it over GPUs."""
    from dtm_zoo import load
    from dtm_zoo.asr.config import AsrConfig
    from dtm_zoo.asr.training import TranscriberTrainer
    from dtm_zoo.core.recipes import override
    from dtm_zoo.corpus.token_datasets import list_configs, load_tokens, token_model

    config = AsrConfig.parse(override({}, overrides or []), "asr")
    sets = [
        load_tokens(source, split, config=name)
        for source in data
        for name in list_configs(source) or [None]  # type: ignore[list-item]
        for split in splits or [None]  # type: ignore[list-item]
    ]
    codec = load(model or token_model(sets[0]))
    if not TranscriberTrainer(sets, codec, config, out_dir, cpu).run(pause_at):
        raise typer.Exit(128 + signal.SIGTERM)


@app.command()
def transcribe(
    transcriber: Annotated[Path, Argument(help="The folder that `asr train` filled.")],
    source: Annotated[str, Argument(help="A token dataset, a .dtm file or an audio file.")],
    out: Annotated[Path | None, Option(help="JSON lines for a dataset's transcripts.")] = None,
    split: Split = None,
    config: Annotated[str | None, Option(help="Of a q1 dataset.")] = None,
    controls: Annotated[
        bool, Option("--controls", help="Also the loss with right and with shuffled tokens.")
    ] = False,
    model: Codec = None,
    language: Annotated[str, Option(help="For the text normaliser.")] = "en",
    batch_size: Annotated[int, Option(min=1)] = 8,
    device: Device = "auto",
) -> None:
    """Print transcripts; for a dataset with texts, the WER too."""
    from dtm_zoo import Tokens, load
    from dtm_zoo.asr.model import Transcriber, read_info
    from dtm_zoo.asr.scoring import score
    from dtm_zoo.core.files import write_text
    from dtm_zoo.corpus.token_datasets import iter_tokens, load_tokens

    path, device = Path(source), choose_device(device)
    codec = load(model or read_info(transcriber).codec, device=device)
    if path.is_file():
        tokens = Tokens.load(path) if path.suffix.lower() == ".dtm" else codec.encode(path)
        codec.check_space(tokens.space, path)
        print(*Transcriber.load(transcriber, codec, device).transcribe([tokens], batch_size))
        return
    if out and out.suffix.lower() != ".jsonl":
        raise InputError(f"{out}: the output must end in .jsonl")
    dataset = load_tokens(source, split, config=config, codec=codec)
    reader, clips = Transcriber.load(transcriber, codec, device), list(iter_tokens(dataset))
    rows, heard = (
        list(dataset.select_columns(["id", "text", "speaker"])),
        reader.transcribe(clips, batch_size),
    )
    lines = "".join(
        json.dumps(row | {"heard": text}) + "\n" for row, text in zip(rows, heard, strict=True)
    )
    if out:
        write_text(out, lines)
    else:
        print(lines, end="")
    if controls or any(row["text"] for row in rows):
        table = score(
            reader, clips, rows, heard, language=language, controls=controls, batch_size=batch_size
        )
        typer.echo(table.text(), err=not out)
