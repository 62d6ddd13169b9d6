"""Commands for serving a model quickly: `onnx` and `bench`."""

import logging
import tempfile
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from dtm_zoo.cli.options import Device, Dtype, Force, choose_device, told_apart
from dtm_zoo.codecs.zoo import catalog
from dtm_zoo.core.files import SAMPLE

app = typer.Typer()


@app.command()
def onnx(
    model: Annotated[str, typer.Argument(help="A DTM codec: a name, a folder or a Hub id.")],
    out_dir: Path,
    force: Force = False,
) -> None:
    """Export a codec as encoder.onnx and decoder.onnx, to serve it without torch.

    A codec made for live use also gets a pair of graphs that stream.
    """
    import onnxscript  # noqa: F401  # A missing extra is named before the slow work.

    from dtm_zoo import load
    from dtm_zoo.codecs.dtm.onnx import export_onnx

    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    print(*export_onnx(load(model), out_dir, force=force), sep="\n")


@app.command()
def bench(
    source: Annotated[
        str | None,
        Argument(help="A SOURCE or a cache to time on; the sample by default."),
    ] = None,
    models: Annotated[list[str] | None, Option("--model", help="Repeatable.")] = None,
    recipe: Annotated[
        str | None, Option(help="Also time this recipe, with random weights.")
    ] = None,
    overheads: Annotated[
        bool,
        Option("--overheads", help="Also PLE, short clips, a stream, `tokenize` and a long file."),
    ] = False,
    long_minutes: Annotated[int, Option(min=1)] = 60,
    limit: Annotated[int, Option(min=1, help="Utterances.")] = 8,
    copies: Annotated[int, Option(min=1, help="Of that speech, to fill a GPU.")] = 1,
    rounds: Annotated[int, Option(min=1)] = 5,
    threads: Annotated[int | None, Option(min=1)] = None,
    peer: Annotated[str, Option(help="Mimi's weights, or none.")] = "kyutai/mimi",
    json: Annotated[Path | None, Option(help="Write the results here too.")] = None,
    device: Device = "auto",
    dtype: Dtype = "float32",
) -> None:
    """Time encoding and decoding in alternation with Mimi, on the same speech."""
    import torch

    from dtm_zoo import DTMCodec, load
    from dtm_zoo.core.files import write_json
    from dtm_zoo.corpus.sampling import take
    from dtm_zoo.report.bootstrap import Estimate
    from dtm_zoo.report.tables import Cell, Table
    from dtm_zoo.speed.cases import RATE, Suite, changed_share
    from dtm_zoo.speed.timing import machine, ratio, time_cases
    from dtm_zoo.training.held_out import read_speech

    torch.set_num_threads(threads or torch.get_num_threads())
    device, names = choose_device(device), list(dict.fromkeys(models or [catalog.DEFAULT_MODEL]))
    speech: list[Any] = read_speech(source or str(SAMPLE.with_name("samples.tsv")))
    waves = [utterance.read(RATE) for utterance in take(speech, limit)] * copies
    codecs = [load(name, device=device, dtype=dtype) for name in names]
    for codec, name in zip(codecs, told_apart([c.name for c in codecs], names), strict=True):
        codec.name = name
    with tempfile.TemporaryDirectory() as scratch:
        suite = Suite(waves, device, dtype, Path(scratch))
        if peer != "none":
            suite.add_peer(peer)
        for codec in codecs:
            suite.add_model(codec)
        if recipe:
            suite.add_full_size(recipe)
        if overheads and isinstance(codecs[0], DTMCodec):
            suite.add_overheads(codecs[0], long_minutes)
        time_cases(list(suite.cases.values()), rounds)

    ratios: list[list[Cell]] = [
        [name, Estimate(*(factor * (x or 0) for x in ratio(case, other)))]
        for name, case, other, factor in suite.ratios
    ]
    for name, codec in zip(names, codecs, strict=True):
        if (device, dtype) != ("cpu", "float32"):
            share = changed_share(codec.encode(waves, RATE), load(name).encode(waves, RATE))
            ratios.append([f"{codec.name}, share of tokens unlike float32's on a CPU", share])
    speeds: list[list[Cell]] = [
        [c.name, c.spread, c.unit, round(c.megabytes)] for c in suite.cases.values()
    ]
    setup = machine(device) | {"dtype": dtype, "audio seconds": round(suite.seconds, 1)}
    note = f"Medians of {rounds} rounds, with the least and the most."
    tables = {
        "speeds": Table(
            ", ".join(f"{k}: {v}" for k, v in setup.items() if v),
            ["job", "speed", "unit", "peak MB added"],
            speeds,
        ),
        "ratios": Table("", ["ratio", "value"], ratios, note),
    }
    print(*(table.text() for table in tables.values()), sep="\n\n")
    if json:
        write_json(json, {"machine": setup} | {name: one.records() for name, one in tables.items()})
