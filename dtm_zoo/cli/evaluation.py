"""Commands that score codecs."""

import os
import re
import runpy
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from dtm_zoo.cli.options import (
    BAD_FILES_STATUS,
    AllowPipes,
    AudioRoot,
    Device,
    Dtype,
    Force,
    Jobs,
    Limit,
    Model,
    Source,
    choose_device,
    told_apart,
)
from dtm_zoo.codecs.zoo import catalog
from dtm_zoo.core.errors import InputError

if TYPE_CHECKING:
    from dtm_zoo.evaluation.systems import CodecSystem

app = typer.Typer()
Models = Annotated[
    list[str] | None, Option("--model", help="Repeatable. MODEL@40 means 40 tokens a second.")
]
Reconstructions = Annotated[
    list[str] | None, Option(help="A SOURCE of someone else's reconstructions; repeatable.")
]


def codec_systems(specs: list[str], device: str, dtype: str) -> list["CodecSystem"]:
    from dtm_zoo import load
    from dtm_zoo.evaluation.systems import CodecSystem

    systems: list[CodecSystem] = []
    codecs, specs = {}, list(dict.fromkeys(specs))
    for spec in specs:
        match = None if Path(spec).exists() else re.fullmatch(r"(.+)@(\d+\.?\d*)", spec)
        model, options = (match[1], {"token_rate": float(match[2])}) if match else (spec, {})
        if model not in codecs:
            codecs[model] = load(model, device=choose_device(device), dtype=dtype)
        codecs[model].check_token_rate(options.get("token_rate"))
        name = codecs[model].name + (f"@{match[2]}" if match else "")
        systems.append(CodecSystem(name, codecs[model], options, model=model))
    for system, name in zip(systems, told_apart([s.name for s in systems], specs), strict=True):
        system.name = name
    return systems


def _exit_if_skipped(count: int) -> None:
    if count:
        print(f"dtm-zoo: {count} bad file(s) were skipped", file=sys.stderr)
        raise typer.Exit(BAD_FILES_STATUS)


@app.command()
def evaluate(
    source: Source,
    out_dir: Path,
    models: Models = None,
    reconstructions: Reconstructions = None,
    judges: Annotated[
        list[str] | None,
        Option(
            "--judge",
            help="Repeatable. By default pesq, stoi, distillmos, dnsmos, resemblyzer and "
            "asr:facebook/wav2vec2-base-960h; there are also mel, squim, asr[:MODEL], "
            "wavlm[:MODEL] and ecapa[:MODEL].",
        ),
    ] = None,
    match_bitrate: Annotated[
        bool, Option("--match-bitrate", help="Hold variable-rate models to the fixed one's total.")
    ] = False,
    language: Annotated[str, Option(help="For Whisper and the text normaliser.")] = "en",
    card: Annotated[
        bool, Option("--card", help="Write the scores into the first model's folder and card.")
    ] = False,
    stability: Annotated[
        int, Option(min=0, help="Measure the tokens' stability on this many utterances.")
    ] = 20,
    plugin: Annotated[Path | None, Option(help="A Python file that registers judges.")] = None,
    limit: Limit = None,
    jobs: Jobs = 2,
    device: Device = "auto",
    dtype: Dtype = "float32",
    judge_dtype: Annotated[str, Option(help="bfloat16 speeds up asr and wavlm.")] = "float32",
    audio_root: AudioRoot = None,
    allow_pipes: AllowPipes = False,
    force: Force = False,
) -> None:
    """Reconstruct a corpus, score it beside the originals, and write a report. Resumes."""
    # oneDNN would keep 1,024 kernels of 0.3 MB, though no two clips have the same shapes.
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(name, "64")

    from dtm_zoo.codecs.zoo.card import add_scores
    from dtm_zoo.core.overwriting import claim_folder
    from dtm_zoo.corpus import read_source
    from dtm_zoo.corpus.originals import VERDICTS, originals_only
    from dtm_zoo.corpus.sampling import take
    from dtm_zoo.evaluation import outputs, scoring, systems
    from dtm_zoo.evaluation.contamination import count_heard
    from dtm_zoo.evaluation.judges import DEFAULT_JUDGES, JudgeOptions, load_judges

    specs = models or ([] if reconstructions else [catalog.DEFAULT_MODEL])
    if card and not (specs and Path(specs[0]).is_dir()):
        raise InputError("--card needs a model folder, without options, as the first --model")
    if plugin:
        runpy.run_path(str(plugin))
    listed = read_source(source, audio_root=audio_root, allow_pipes=allow_pipes)
    originals = originals_only(source, listed, reconstructions or [])
    chosen, codecs = take(originals, limit), codec_systems(specs, device, dtype)
    if match_bitrate:
        systems.match_bitrates(codecs)
    if card and codecs[0].options:
        raise InputError("--card records a model at its own rate, which --match-bitrate changes")
    folders = [systems.FolderSystem(name, originals) for name in reconstructions or []]
    # Version 0.1 left no note in its folders, but it did leave its verdicts.
    claim_folder(out_dir, "evaluate", outputs.OUTPUTS, force=force or (out_dir / VERDICTS).exists())
    counts = {model: count_heard(model, source, chosen) for model in {x.model for x in codecs}}
    heard = {one.name: counts[one.model] for one in codecs if counts[one.model]}
    options = JudgeOptions(choose_device(device), judge_dtype, language)
    loaded, absent = load_judges(judges or DEFAULT_JUDGES, options)
    for name, reason in absent.items():
        print(f"Not measured: {name}: {reason}", file=sys.stderr)
    if not loaded:
        raise InputError("no judge could be loaded")

    compared: list[systems.System] = [systems.Originals(), *codecs, *folders]
    results = scoring.score(chosen, compared, loaded, out_dir, jobs, stability)
    for table in outputs.write_outputs(results, absent, heard, out_dir):
        print(table.text(), end="\n\n")
    print(f"Report: {out_dir / 'report.html'}")
    if card:
        add_scores(Path(specs[0]), source, outputs.card_scores(results, codecs[0].name, heard))
    _exit_if_skipped(len(results.failures))


@app.command()
def probe(
    train: Annotated[str, Argument(help="A manifest with a column 'label'.")],
    test: str,
    model: Model = catalog.DEFAULT_MODEL,
    device: Device = "auto",
) -> None:
    """Fit a linear classifier on frozen quantized features, and print its accuracy."""
    from dtm_zoo import load
    from dtm_zoo.corpus import read_source
    from dtm_zoo.evaluation.probe import probe

    codec = load(model, device=choose_device(device))
    table, skipped = probe(codec, list(read_source(train)), list(read_source(test)))
    print(table.text())
    _exit_if_skipped(skipped)


@app.command()
def mushra(
    source: Source,
    out_dir: Path,
    models: Models = None,
    reconstructions: Reconstructions = None,
    limit: Limit = 10,
    device: Device = "auto",
) -> None:
    """Write a blind listening test for webMUSHRA."""
    from dtm_zoo.corpus import read_source
    from dtm_zoo.corpus.originals import originals_only
    from dtm_zoo.corpus.sampling import take
    from dtm_zoo.evaluation.mushra import export_mushra
    from dtm_zoo.evaluation.systems import FolderSystem, System

    originals = originals_only(source, read_source(source), reconstructions or [])
    systems: list[System] = [FolderSystem(name, originals) for name in reconstructions or []]
    systems += codec_systems(models or [catalog.DEFAULT_MODEL], device, "float32")
    skipped = export_mushra(take(originals, limit), systems, out_dir)
    print(f"Copy {out_dir / 'configs'} into webMUSHRA, and open ?config=dtm-zoo.yaml")
    print(f"Keep {out_dir / 'key.csv'} from the listeners")
    _exit_if_skipped(skipped)
