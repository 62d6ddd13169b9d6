"""Commands for one clip, and for looking at files and models."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from dtm_zoo.cli.options import Device, Dtype, Model, TokenRate, choose_device, refuse_overwrite
from dtm_zoo.codecs.zoo import catalog
from dtm_zoo.core.errors import InputError
from dtm_zoo.core.files import SAMPLE, printable

app = typer.Typer()


@app.command()
def demo(
    audio: Annotated[
        Path, Argument(help="The bundled sample by default.", show_default=False)
    ] = SAMPLE,
    out: Annotated[Path, Option(help="The folder for the audio and the page.")] = Path("demo"),
    model: Model = catalog.DEFAULT_MODEL,
    twin: Annotated[str | None, Option(help="A fixed-rate model to play beside it.")] = None,
) -> None:
    """Round-trip a clip, and write a page to look at and listen to."""
    from dtm_zoo import load
    from dtm_zoo.audio import read_audio, write_audio
    from dtm_zoo.cli.demo_page import write_demo

    rebuilt, page = out / "reconstruction.wav", out / "index.html"
    refuse_overwrite(audio, rebuilt)
    codec = load(model)
    bundled_twin = model.replace("vfr-ple", "ffr")
    if twin is None and bundled_twin != model and catalog.is_bundled(bundled_twin):
        twin = bundled_twin
    wave = read_audio(audio, codec.sample_rate)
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


@app.command()
def encode(
    audio: Path,
    out: Annotated[Path, Argument(help="Ends in .dtm.")],
    model: Model = catalog.DEFAULT_MODEL,
    token_rate: TokenRate = None,
    device: Device = "auto",
    dtype: Dtype = "float32",
) -> None:
    """Encode an audio or video file as a .dtm file."""
    refuse_overwrite(audio, out)
    if out.suffix.lower() != ".dtm":
        raise InputError(f"{out}: the output must end in .dtm")
    from dtm_zoo import load

    codec = load(model, device=choose_device(device), dtype=dtype)
    tokens = codec.encode(audio, token_rate=token_rate)
    tokens.save(out)
    print(
        f"{out}: {len(tokens)} tokens in {tokens.seconds:.2f} s, "
        f"{tokens.token_rate:.1f} a second, {tokens.bitrate:.0f} bps"
    )


@app.command()
def decode(
    file: Path,
    out: Annotated[Path, Argument(help="Ends in .wav or .flac.")],
    model: Annotated[str | None, Option(help="A bundled model is found from the file.")] = None,
    device: Device = "auto",
    dtype: Dtype = "float32",
) -> None:
    """Decode a .dtm file to WAV or FLAC."""
    from dtm_zoo.tokens import dtm_format

    refuse_overwrite(file, out)
    codes, durations, num_samples, space = dtm_format.read(file)
    model = model or catalog.name_of(space)
    if model is None:
        raise InputError(
            f"{file}: no bundled model made it (token space {space.fingerprint}); pass --model"
        )
    from dtm_zoo import Tokens, load
    from dtm_zoo.audio import write_audio

    codec = load(model, device=choose_device(device), dtype=dtype)
    codec.check_space(space, file)
    tokens = Tokens(codes, durations, num_samples, space=space)
    write_audio(out, codec.decode_stream(tokens), codec.sample_rate)
    print(f"{out}: {tokens.seconds:.2f} s")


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
    info = catalog.read_info(catalog.find_model(model, (catalog.CONFIG,)))
    space = info.space
    if isinstance(info, catalog.MergingInfo):
        weights, known = info.merging.weights, bool(info.backbone_fingerprint)
    else:
        weights, known = f"{sum(run['steps'] for run in info.history)} steps of training", True
    bitrate = info.token_rate * space.content_bits(1) + (0 if space.stride else space.frame_rate)
    return {
        "model": info.name,
        "token space": space.fingerprint if known else "known once loaded",
        "sample rate": space.sample_rate,
        "rate": "fixed" if space.stride else "variable",
        "tokens/s": f"{info.token_rate:g}",
        "codes a token": space.codebooks,
        "bps": f"{bitrate:.0f}",
        "weights": weights,
    }


@app.command()
def info(target: Annotated[str, Argument(help="A .dtm file or a model.")]) -> None:
    """Describe a .dtm file or a model."""
    path = Path(target)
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
