"""The commands behind stages 1 to 4 of a recipe."""

import json
import signal
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from dtm_zoo.cli.options import Force, Source
from dtm_zoo.core.errors import InputError
from dtm_zoo.core.files import SAMPLE, read_lines
from dtm_zoo.core.overwriting import claim_file
from dtm_zoo.core.recipes import recipe_name

app = typer.Typer()


def _is_prepared(manifest: Path) -> bool:
    """Whether the first row is one that `prepare` writes for the set of this name."""
    with suppress(ValueError, TypeError, KeyError):
        row = json.loads(next(read_lines(manifest), ""))
        in_set = manifest.stem in Path(row["audio"]).parts
        return in_set and row.keys() == {"id", "audio", "text", "speaker"}
    return False


@app.command()
def prepare(
    out_dir: Path,
    sets: Annotated[list[str], Argument(help="Such as train-clean-100.")],
    datadir: Annotated[Path | None, Option(help="An existing LibriSpeech tree.")] = None,
    downloads: Path = Path("downloads"),
    mirror: Annotated[str | None, Option(help="In place of OpenSLR.")] = None,
    force: Force = False,
) -> None:
    """Download LibriSpeech, or find it, and write a manifest for each set."""
    from dtm_zoo.corpus import librispeech

    for name in sets:
        claim_file(out_dir / f"{name}.jsonl", "dtm-zoo prepare", force=force, ours=_is_prepared)
    librispeech.prepare(sets, out_dir, datadir, downloads, mirror or librispeech.OPENSLR)


@app.command()
def cache(
    source: Source,
    out_dir: Path,
    sample_rate: Annotated[int, Option(min=1_000, max=768_000)] = 16_000,
    min_seconds: Annotated[float, Option(help="Leave out shorter utterances.")] = 1.0,
    jobs: Annotated[int, Option(min=1)] = 2,
    license: Annotated[str | None, Option(help="The speech's licence, for model cards.")] = None,
    credit: Annotated[str | None, Option(help="Who made the speech, for model cards.")] = None,
    force: Force = False,
) -> None:
    """Cache training speech for fast random crops."""
    from dtm_zoo.corpus import read_source
    from dtm_zoo.training.caching import build_cache

    info = build_cache(
        lambda: read_source(source),
        out_dir,
        sample_rate,
        min_seconds,
        jobs,
        license=license,
        credit=credit,
        force=force,
    )
    print(f"{out_dir}: {info.utterances} utterances, {info.samples / sample_rate / 3600:.2f} hours")


@app.command()
def train(
    recipe: Annotated[str, Argument(help="A name or a YAML file; join overlays with +.")],
    overrides: Annotated[list[str] | None, Argument(help="Such as train.minutes=30.")] = None,
    data: Annotated[
        list[Path] | None, Option(help="A folder from `dtm-zoo cache`; repeatable.")
    ] = None,
    valid: Annotated[str | None, Option(help="Held-out speech: a SOURCE or a cache.")] = None,
    expdir: Annotated[
        Path | None, Option(help="Checkpoints and logs; exp/RECIPE by default. A run is resumed.")
    ] = None,
    cpu: Annotated[bool, Option("--cpu", help="Even if there is a GPU.")] = False,
    workers: Annotated[int, Option(min=0, help="Loader processes for each trainer.")] = 0,
    pause_at: Annotated[int | None, Option(min=1, help="Save and exit at this step.")] = None,
) -> None:
    """Train a codec. Run it under `accelerate launch` for several processes."""
    from dtm_zoo.corpus import read_source
    from dtm_zoo.training.caching import build_cache
    from dtm_zoo.training.config import Recipe
    from dtm_zoo.training.trainer import Trainer

    Recipe.read(recipe, overrides or [])  # A fault in the recipe is the first to be named.
    expdir = expdir or Path("exp", recipe_name(recipe))
    if "debug" in recipe.split("+") and not (data or valid):
        others = [one for one in read_source(SAMPLE.parent) if one.id != SAMPLE.stem]
        data, valid = [expdir / "sample.cache"], str(SAMPLE)
        build_cache(lambda: others, data[0])
    if not (data and valid):
        missing = {
            "--data, a folder from `dtm-zoo cache`": data,
            "--valid, speech that is not trained on": valid,
        }
        raise InputError("pass " + ", and ".join(key for key in missing if not missing[key]))
    if not Trainer(recipe, overrides or [], data, valid, expdir, cpu, workers).run(pause_at):
        raise typer.Exit(128 + signal.SIGTERM)


@app.command()
def export(
    expdir: Path,
    out_dir: Path,
    dev: Annotated[str, Option(help="A SOURCE or a cache on which to calibrate tau.")],
    name: Annotated[str | None, Option(help="The recipe's by default.")] = None,
    half: Annotated[bool, Option(help="Store the weights in half precision.")] = True,
    force: Force = False,
) -> None:
    """Export the newest checkpoint as a folder for from_pretrained."""
    from dtm_zoo.training.export import export

    export(expdir, out_dir, dev, name, half, force)
