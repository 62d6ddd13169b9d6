"""The boundary lab's commands."""

import runpy
import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from dtm_zoo.cli.options import (
    BAD_FILES_STATUS,
    AllowPipes,
    AudioRoot,
    Device,
    Dtype,
    Force,
    Jobs,
    Limit,
    Source,
    choose_device,
)
from dtm_zoo.core.errors import InputError

app = typer.Typer()


@app.command()
def align(
    source: Source,
    out_dir: Path,
    jobs: Jobs = 2,
    audio_root: AudioRoot = None,
    allow_pipes: AllowPipes = False,
    force: Force = False,
) -> None:
    """Align English speech with its transcripts, as TextGrids of words and phones. Resumes."""
    from dtm_zoo.boundaries.aligner import MAKER, align_corpus
    from dtm_zoo.corpus import read_source

    utterances = read_source(source, audio_root=audio_root, allow_pipes=allow_pipes)
    aligned, failed = align_corpus(utterances, out_dir, jobs, force)
    print(f"{out_dir}: {aligned} aligned, {failed} failed, by {MAKER}")
    if failed:
        raise typer.Exit(BAD_FILES_STATUS)


@app.command()
def boundaries(
    source: Source,
    out_dir: Path,
    dev: Annotated[str | None, Option(help="A SOURCE on which to calibrate thresholds.")] = None,
    alignments: Annotated[
        Path | None,
        Option(help="A folder or a CTM file. Else those beside the audio, or new ones."),
    ] = None,
    aligner: Annotated[str | None, Option(help="Who made them, for the report.")] = None,
    encoders: Annotated[
        list[str] | None, Option("--encoder", help="Repeatable; the paper's four by default.")
    ] = None,
    selectors: Annotated[
        list[str] | None, Option("--selector", help="Repeatable; the paper's seven by default.")
    ] = None,
    rates: Annotated[
        list[float] | None, Option("--rate", help="Repeatable; 6.25, 8.33 and 10 by default.")
    ] = None,
    tolerance: Annotated[float, Option(min=0, help="In seconds.")] = 0.04,
    sweep: Annotated[bool, Option(help="Score every layer too, at the first rate.")] = True,
    textgrids: Annotated[bool, Option("--textgrids", help="Export the cuts as tiers.")] = False,
    plugin: Annotated[
        Path | None, Option(help="A Python file that registers selectors or judges.")
    ] = None,
    cache: Annotated[Path | None, Option(help="For features; OUT_DIR/features by default.")] = None,
    model: Annotated[
        str | None,
        Option(help="A codec of span means, such as mimi-merge: adds the utility tables."),
    ] = None,
    judges: Annotated[
        list[str] | None, Option("--judge", help="For those tables, as in `evaluate`; repeatable.")
    ] = None,
    transcriber: Annotated[Path | None, Option(help="For those tables: from `asr train`.")] = None,
    limit: Limit = None,
    jobs: Jobs = 2,
    device: Device = "auto",
    dtype: Dtype = "float32",
    audio_root: AudioRoot = None,
    allow_pipes: AllowPipes = False,
    force: Force = False,
) -> None:
    """Score selectors' cuts against phonemes, syllables, subwords, words and acoustics."""
    from dtm_zoo.boundaries import outputs
    from dtm_zoo.boundaries.aligner import align_corpus
    from dtm_zoo.boundaries.lookup import AlignmentIndex
    from dtm_zoo.boundaries.segmenting import check_rates
    from dtm_zoo.boundaries.study import PAPER_ENCODERS, Study
    from dtm_zoo.core.overwriting import claim_folder
    from dtm_zoo.corpus import read_source
    from dtm_zoo.corpus.originals import originals_only
    from dtm_zoo.corpus.sampling import take
    from dtm_zoo.selectors.registry import PAPER_RATES, PAPER_SELECTORS, find_selector

    if (judges or transcriber) and not model:
        raise InputError("--judge and --transcriber are for the utility tables; add --model")
    if plugin:
        runpy.run_path(str(plugin))
    chosen, rates = selectors or list(PAPER_SELECTORS), rates or list(PAPER_RATES)
    for name in chosen:
        find_selector(name)
    check_rates(rates)
    read = partial(read_source, audio_root=audio_root, allow_pipes=allow_pipes)
    test = take(originals_only(source, read(source)), limit)
    calibration = originals_only(dev, read(dev)) if dev else []
    # Version 0.1 left no note in its folders, but only this command writes both of these tables.
    ours = all((out_dir / name).is_file() for name in ("selectors.csv", "layers.csv"))
    claim_folder(out_dir, "boundaries", outputs.OUTPUTS, force=force or ours)
    if textgrids:
        claim_folder(out_dir, "boundaries textgrids", [f"{outputs.TEXTGRIDS}/**/*"], force=force)
    # An earlier run's TextGrids would otherwise show other cuts than the report does.
    textgrids |= (out_dir / ".made-by-boundaries-textgrids").exists()
    if alignments is None and not AlignmentIndex(None, test).has_any(test):
        alignments = out_dir / "alignments"
        print(f"Aligning into {alignments}", file=sys.stderr)
        align_corpus(test, alignments, jobs)

    study = Study.prepare(test, calibration, alignments, aligner, tolerance)
    device, utility, names = choose_device(device), None, encoders or list(PAPER_ENCODERS)
    if model:
        from dtm_zoo.evaluation.judges import JudgeOptions
        from dtm_zoo.study.job import UtilityJob

        utility = UtilityJob(model, judges, transcriber, JudgeOptions(device, dtype))
        study.absent |= utility.absent
        names = utility.order_encoders(names)
    loaded = study.load_encoders(names, cache or out_dir / "features", device, dtype)
    if transcriber and loaded[0].name != names[0]:
        raise InputError(f"{transcriber}: reads cuts on {names[0]}; pass that as an --encoder")
    for encoder in loaded:
        study.compare_selectors(encoder, chosen, rates)
        if sweep:
            study.sweep_layers(encoder, rates[0])
    more = utility.run(study, loaded[0], out_dir, jobs) if utility else []
    for table in outputs.write_outputs(study, out_dir, textgrids, more):
        print(table.text(), end="\n\n")
    print(*outputs.notes(study), f"Report: {out_dir / 'report.html'}", sep="\n")
    if study.faults:
        raise typer.Exit(BAD_FILES_STATUS)
