"""Commands for one clip, and for looking at files and models."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from dtm_zoo.cli.options import (
    Device,
    Dtype,
    Force,
    Model,
    TokenRate,
    choose_device,
    refuse_overwrite,
)
from dtm_zoo.codecs.zoo import catalog
from dtm_zoo.core.errors import InputError
from dtm_zoo.core.files import SAMPLE, printable
from dtm_zoo.core.overwriting import claim_file, claim_folder

if TYPE_CHECKING:
    from dtm_zoo.codecs.base import Codec
    from dtm_zoo.tokens.sequence import Tokens

app = typer.Typer()
PIPE = "-"
DECODED = "Decoded by dtm-zoo"
"""The comment tag by which `decode` knows its own output from a recording."""


@app.command()
def demo(
    audio: Annotated[
        Path, Argument(help="The bundled sample by default.", show_default=False)
    ] = SAMPLE,
    out: Annotated[Path, Option(help="The folder for the audio and the page.")] = Path("demo"),
    model: Model = catalog.DEFAULT_MODEL,
    twin: Annotated[str | None, Option(help="A fixed-rate model to play beside it.")] = None,
    force: Force = False,
) -> None:
    """Round-trip a clip, and write a page to look at and listen to."""
    from dtm_zoo import load
    from dtm_zoo.audio import read_audio, write_audio
    from dtm_zoo.cli.demo_page import write_demo

    rebuilt, page = out / "reconstruction.wav", out / "index.html"
    refuse_overwrite(audio, rebuilt)
    codec = load(model)
    bare = str(catalog.parse_spec(model)[0])
    if twin is None and "vfr-ple" in bare and catalog.is_bundled(bare.replace("vfr-ple", "ffr")):
        twin = bare.replace("vfr-ple", "ffr")
    wave = read_audio(audio, codec.sample_rate)
    claim_folder(out, "demo", [rebuilt.name, page.name], force=force)
    tokens = codec.encode(wave, codec.sample_rate)
    write_audio(rebuilt, codec.decode_stream(tokens), codec.sample_rate)
    name = printable(audio.name)
    write_demo(page, name, wave, codec, load(twin) if twin else None)
    print(f"{name}: {tokens.seconds:.2f} s as {len(tokens)} tokens of {codec.name}")
    print(
        f"{tokens.token_rate:.1f} tokens a second, {tokens.bitrate:.0f} bps "
        f"({tokens.content_bitrate:.0f} content + {tokens.timing_bitrate:.0f} timing)"
    )
    print(f"Listen to {rebuilt}, or open {page}")


def _check_ends(source: str, target: str) -> None:
    if source == PIPE and sys.stdin.isatty():
        raise InputError("standard input is a terminal; pipe something in, or name a file")
    if target == PIPE and sys.stdout.isatty():
        raise InputError("standard output is a terminal; redirect it, or name a file")
    if PIPE not in (source, target):
        refuse_overwrite(Path(source), Path(target))


def _report(out: str, summary: str) -> None:
    """To standard error when standard output carries the data."""
    print(f"{out}: {summary}", file=sys.stderr if out == PIPE else sys.stdout)


def _encode_pipe(codec: "Codec", token_rate: float | None) -> "Tokens":
    import numpy as np

    from dtm_zoo import Tokens
    from dtm_zoo.audio import stream_pipe

    blocks = stream_pipe(sys.stdin.buffer, codec.sample_rate)
    try:
        encoder = codec.stream_encoder(token_rate=token_rate)
    except InputError:  # These options need the whole clip, or are wrong, which `encode` will say.
        return codec.encode(np.concatenate(list(blocks)), codec.sample_rate, token_rate=token_rate)
    return Tokens.join(filter(None, [*map(encoder.push, blocks), encoder.flush()]))


@app.command()
def encode(
    audio: Annotated[str, Argument(help="An audio or video file, or - for standard input.")],
    out: Annotated[str, Argument(help="Ends in .dtm, or - for standard output.")],
    model: Model = catalog.DEFAULT_MODEL,
    token_rate: TokenRate = None,
    device: Device = "auto",
    dtype: Dtype = "float32",
    force: Force = False,
) -> None:
    """Encode speech as a .dtm file."""
    from dtm_zoo.tokens import dtm_format

    _check_ends(audio, out)
    if out != PIPE:
        if Path(out).suffix.lower() != ".dtm":
            raise InputError(f"{out}: the output must end in .dtm")
        claim_file(Path(out), "encode", force=force, ours=dtm_format.is_dtm)
    from dtm_zoo import load

    codec = load(model, device=choose_device(device), dtype=dtype)
    if audio == PIPE:
        tokens = _encode_pipe(codec, token_rate)
    else:
        tokens = codec.encode(Path(audio), token_rate=token_rate)
    if out == PIPE:
        sys.stdout.buffer.write(tokens.to_bytes())
        sys.stdout.buffer.flush()
    else:
        tokens.save(out)
    _report(
        out,
        f"{len(tokens)} tokens in {tokens.seconds:.2f} s, "
        f"{tokens.token_rate:.1f} a second, {tokens.bitrate:.0f} bps",
    )


@app.command()
def decode(
    file: Annotated[str, Argument(help="A .dtm file, or - for standard input.")],
    out: Annotated[str, Argument(help="Ends in .wav or .flac, or - for WAV on standard output.")],
    model: Annotated[str | None, Option(help="A bundled model is found from the file.")] = None,
    device: Device = "auto",
    dtype: Dtype = "float32",
    force: Force = False,
) -> None:
    """Decode a .dtm file to WAV or FLAC."""
    from dtm_zoo.audio import read_comment, write_audio, write_pipe
    from dtm_zoo.tokens import dtm_format

    _check_ends(file, out)
    if out != PIPE:
        claim_file(
            Path(out), "decode", force=force, ours=lambda path: read_comment(path) == DECODED
        )
    if file == PIPE:
        file = "standard input"
        codes, durations, num_samples, space = dtm_format.read_stream(sys.stdin.buffer, file)
    else:
        codes, durations, num_samples, space = dtm_format.read(Path(file))
    model = model or catalog.name_of(space)
    if model is None:
        raise InputError(
            f"{file}: no bundled model made it (token space {space.fingerprint}); pass --model"
        )
    from dtm_zoo import Tokens, load

    codec = load(model, device=choose_device(device), dtype=dtype)
    codec.check_space(space, file)
    tokens = Tokens(codes, durations, num_samples, space=space)
    if out == PIPE:
        write_pipe(sys.stdout.buffer, codec.decode_stream(tokens), codec.sample_rate, DECODED)
    else:
        write_audio(Path(out), codec.decode_stream(tokens), codec.sample_rate, DECODED)
    _report(out, f"{tokens.seconds:.2f} s")


def _file_facts(path: Path) -> dict[str, object]:
    from dtm_zoo.tokens import dtm_format

    codes, durations, num_samples, space = dtm_format.read(path)
    seconds = num_samples / space.sample_rate
    content = space.content_bits(len(codes)) / seconds
    timing = space.timing_bits(int(durations.sum())) / seconds
    return {
        "model": catalog.name_of(space) or "not a bundled one",
        "token space": space.fingerprint,
        "duration": f"{seconds:.3f} s ({num_samples} samples at {space.sample_rate} Hz)",
        "tokens": f"{len(codes)} ({len(codes) / seconds:.1f} a second)",
        "bitrate": f"{content + timing:.0f} bps ({content:.0f} content + {timing:.0f} timing)",
        "size": f"{path.stat().st_size} bytes ({dtm_format.HEADER_BYTES} of header)",
    }


def _model_facts(model: str) -> dict[str, object]:
    info = catalog.describe(model)
    space = info.space
    if isinstance(info, catalog.MergingInfo):
        weights, known = info.merging.weights, bool(info.backbone_fingerprint)
    else:
        weights, known = f"{sum(run['steps'] for run in info.history)} steps of training", True
    return {
        "model": info.name,
        "token space": space.fingerprint if known else "known once loaded",
        "sample rate": space.sample_rate,
        "rate": "fixed" if space.stride else "variable",
        "tokens/s": f"{info.token_rate:g}",
        "codes a token": space.codebooks,
        "bps": f"{space.bitrate(info.token_rate):.0f}",
        "weights": weights,
    }


@app.command()
def info(target: Annotated[str, Argument(help="A .dtm file, a model or a token dataset.")]) -> None:
    """Describe a .dtm file, a model or a token dataset."""
    path = Path(target).expanduser()
    # A bundled name wins over a folder of that name, as it does in `load`.
    holds_tokens = any(path.glob("dtm-zoo.json")) or any(path.glob("*/dtm-zoo.json"))
    is_model = catalog.is_bundled(target) or (path / catalog.CONFIG).is_file()
    if "://" in target or (holds_tokens and not is_model):
        from dtm_zoo.corpus.inspection import describe_dataset

        print(describe_dataset(target))
        return
    is_file = path.is_file() or path.suffix.lower() == ".dtm"
    for name, value in (_file_facts(path) if is_file else _model_facts(target)).items():
        print(f"{name}: {value}")


@app.command()
def models() -> None:
    """List the zoo."""
    from dtm_zoo.core.recipes import list_recipes
    from dtm_zoo.report.tables import Table

    facts = [_model_facts(name) for name in catalog.list_models()]
    untrained = [name for name in list_recipes() if not catalog.is_bundled(name)]
    rows = [[str(value) for value in model.values()] for model in facts]
    print(Table("", list(facts[0]), rows).text())
    print(f"\nRecipes without trained weights: {', '.join(untrained)}")
