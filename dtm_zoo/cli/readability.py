"""`dtm-zoo readability`: how well a small recogniser reads a codec's tokens."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from dtm_zoo.cli.evaluation import Models, codec_systems
from dtm_zoo.cli.options import BAD_FILES_STATUS, AllowPipes, AudioRoot, Device, choose_device
from dtm_zoo.codecs.zoo import catalog
from dtm_zoo.core.errors import InputError

if TYPE_CHECKING:
    from dtm_zoo.evaluation.readability_inputs import Example
    from dtm_zoo.evaluation.systems import CodecSystem

app = typer.Typer()
Split = Annotated[str | None, Option(help="Of a token dataset, which may then be a Hub id.")]


def _is_token_dataset(source: str) -> bool:
    return (Path(source).expanduser() / "dtm-zoo.json").is_file()


def _from_datasets(
    sources: list[tuple[str, str | None]], models: list[str], limit: int, device: str
) -> tuple[list["CodecSystem"], list["Example"], list["Example"]]:
    from dtm_zoo.corpus.token_datasets import load_tokens, token_model, token_space
    from dtm_zoo.evaluation.readability_inputs import dataset_examples

    train, test = (load_tokens(source, split) for source, split in sources)
    system, *others = codec_systems(models or [token_model(train)], device, "float32")
    if others or system.options:
        raise InputError("a token dataset fixes the model and its rate; give one plain --model")
    for (source, _), dataset in zip(sources, (train, test), strict=True):
        system.codec.check_space(token_space(dataset), source, token_model(dataset))
    return [system], *dataset_examples(train, test, limit)


@app.command()
def readability(
    train: Annotated[str, Argument(help="Transcribed speech as any SOURCE, or a token dataset.")],
    test: Annotated[str, Argument(help="The same, from other speakers.")],
    models: Models = None,
    steps: Annotated[int, Option(min=1, help="Of training; compare only equal runs.")] = 8000,
    limit: Annotated[
        int, Option(min=1, help="At most this many training utterances, speakers in turn.")
    ] = 20_000,
    reference: Annotated[bool, Option(help="Also train on a log-mel spectrogram.")] = True,
    cache: Annotated[Path, Option(help="Keeps tokens for later runs.")] = Path("readability-cache"),
    train_split: Split = None,
    test_split: Split = None,
    language: Annotated[str, Option(help="For the text normaliser.")] = "en",
    seed: Annotated[int, Option(min=0, max=2**32 - 1)] = 0,
    as_json: Annotated[bool, Option("--json", help="Print the rows as JSON.")] = False,
    device: Device = "auto",
    audio_root: AudioRoot = None,
    allow_pipes: AllowPipes = False,
) -> None:
    """Train a small recogniser on each model's tokens, and score it on unseen speakers.

    Example: dtm-zoo readability train-clean-100 test-clean --model vfr-ple-small --model ffr-small
    """
    import torch

    from dtm_zoo.corpus import read_source
    from dtm_zoo.evaluation.readability import Readability
    from dtm_zoo.evaluation.readability_inputs import choose_utterances, read_examples

    sources, skipped = [(train, train_split), (test, test_split)], 0
    stored = [bool(split) or _is_token_dataset(source) for source, split in sources]
    if all(stored):
        systems, learned, scored = _from_datasets(sources, models or [], limit, device)
    elif any(stored):
        raise InputError(f"{train} and {test} must both be token datasets, or both be audio")
    else:
        corpora = (
            read_source(source, audio_root=audio_root, allow_pipes=allow_pipes)
            for source in (train, test)
        )
        chosen = choose_utterances(next(corpora), next(corpora), limit)
        systems = codec_systems(models or [catalog.DEFAULT_MODEL], device, "float32")
        learned, scored = map(read_examples, chosen)
        skipped = sum(map(len, chosen)) - len(learned) - len(scored)

    run = Readability(learned, scored, steps, seed, torch.device(choose_device(device)), language)
    for system in systems:
        run.add_codec(system, cache.expanduser())
    if reference:
        run.add_reference()
    print(json.dumps(run.table().records(), indent=2) if as_json else run.table().text())
    if skipped:
        print(f"dtm-zoo: {skipped} bad file(s) were skipped", file=sys.stderr)
        raise typer.Exit(BAD_FILES_STATUS)
