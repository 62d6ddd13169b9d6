"""`dtm-zoo asr`: the q1 transcriber."""

import json
import signal
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from dtm_zoo.cli.options import Device, Force, choose_device
from dtm_zoo.core.errors import InputError
from dtm_zoo.core.files import read_lines, write_text
from dtm_zoo.core.overwriting import claim_file

app = typer.Typer(
    help="Train and run a language model that transcribes tokens.", no_args_is_help=True
)
Split = Annotated[str | None, Option(help="Of the token dataset.")]
Codec = Annotated[str | None, Option("--model", help="The tokens' codec, if it is not bundled.")]


def _configs(source: str) -> list[str | None]:
    """Those of a q1 dataset, or None alone for a plain token dataset."""
    from dtm_zoo.corpus.token_datasets import list_configs

    return [*list_configs(source)] or [None]


@app.command()
def train(
    out_dir: Path,
    data: Annotated[list[str], Option(help="A token dataset, with all its configs; repeatable.")],
    overrides: Annotated[list[str] | None, Argument(help="Such as lm=NAME or minutes=60.")] = None,
    splits: Annotated[list[str] | None, Option("--split", help="Repeatable.")] = None,
    valid: Annotated[str | None, Option(help="A split to log the loss and WER on.")] = None,
    model: Codec = None,
    cpu: Annotated[bool, Option("--cpu", help="Even if there is a GPU.")] = False,
    pause_at: Annotated[int | None, Option(min=1, help="Save and exit at this step.")] = None,
    force: Force = False,
) -> None:
    """Train a transcriber. The same command resumes; `accelerate launch` spreads it over GPUs."""
    from dtm_zoo import load
    from dtm_zoo.asr.config import AsrConfig
    from dtm_zoo.asr.training import TranscriberTrainer
    from dtm_zoo.core.recipes import override
    from dtm_zoo.corpus.token_datasets import load_tokens, token_model

    config = AsrConfig.parse(override({}, overrides or []), "asr")
    configs = [(source, name) for source in data for name in _configs(source)]
    chosen: list[str | None] = [*splits] if splits else [None]
    sets = [load_tokens(source, split, config=name) for source, name in configs for split in chosen]
    valid_sets = [load_tokens(source, valid, config=name) for source, name in configs if valid]
    codec = load(model or token_model(sets[0]))
    trainer = TranscriberTrainer(sets, valid_sets, codec, config, out_dir, cpu=cpu, force=force)
    if not trainer.run(pause_at):
        raise typer.Exit(128 + signal.SIGTERM)


def _holds_transcripts(path: Path) -> bool:
    with suppress(ValueError, TypeError):
        return "heard" in json.loads(next(read_lines(path), ""))
    return False


@app.command()
def transcribe(
    transcriber: Annotated[Path, Argument(help="The folder that `asr train` filled.")],
    source: Annotated[str, Argument(help="A token dataset, a .dtm file or an audio file.")],
    out: Annotated[Path | None, Option(help="JSON lines for a dataset's transcripts.")] = None,
    split: Split = None,
    config: Annotated[str | None, Option(help="Of a q1 dataset; all of them by default.")] = None,
    controls: Annotated[
        bool, Option("--controls", help="Also the WER and the loss with shuffled tokens.")
    ] = False,
    model: Codec = None,
    language: Annotated[str, Option(help="For the text normaliser.")] = "en",
    batch_size: Annotated[int, Option(min=1)] = 8,
    device: Device = "auto",
    force: Force = False,
) -> None:
    """Print transcripts; for a dataset with texts, the WER too."""
    from dtm_zoo import Tokens, load
    from dtm_zoo.asr.model import Transcriber, read_info
    from dtm_zoo.asr.scoring import Transcripts, score
    from dtm_zoo.corpus.token_datasets import iter_tokens, load_tokens
    from dtm_zoo.report.error_rates import ErrorCounter

    path, device = Path(source), choose_device(device)
    codec = load(model or read_info(transcriber).codec, device=device)
    if path.is_file():
        if out or controls:
            raise InputError(f"{path}: --out and --controls need a token dataset, not a file")
        tokens = Tokens.load(path) if path.suffix.lower() == ".dtm" else codec.encode(path)
        codec.check_space(tokens.space, path)
        print(*Transcriber.load(transcriber, codec, device).transcribe([tokens], batch_size))
        return
    if out and out.suffix.lower() != ".jsonl":
        raise InputError(f"{out}: the output must end in .jsonl")
    if out:
        claim_file(out, "dtm-zoo asr transcribe", force=force, ours=_holds_transcripts)
    names: list[str | None] = [config] if config else _configs(source)
    sets = {name: load_tokens(source, split, config=name, codec=codec) for name in names}
    scored = controls or any(any(dataset["text"]) for dataset in sets.values())
    count = ErrorCounter(language) if scored else None
    reader, found = Transcriber.load(transcriber, codec, device), {}
    for name, dataset in sets.items():
        clips, rows = list(iter_tokens(dataset)), dataset.select_columns(["id", "text", "speaker"])
        heard, label = reader.transcribe(clips, batch_size), {"config": name} if name else {}
        pairs = zip(rows, heard, strict=True)
        found[name] = Transcripts(clips, [label | row | {"heard": text} for row, text in pairs])
    lines = "".join(json.dumps(row) + "\n" for one in found.values() for row in one.rows)
    if out:
        write_text(out, lines)
    else:
        print(lines, end="")
    if count:
        table = score(reader, found, count, controls=controls, batch_size=batch_size)
        typer.echo(table.text(), err=not out)
