"""The dtm-zoo command. Each command imports what it needs, so that --help is instant."""

import io
import logging
import os
import sys
from typing import Annotated

import typer

from dtm_zoo.cli import asr, clips, corpus, evaluation, lab, readability, recipe, speed
from dtm_zoo.cli.overview import Overview
from dtm_zoo.core.errors import InputError, needs_extra

EXTRAS = {
    "corpus": "braceexpand datasets fsspec pyarrow upath",
    "s3": "s3fs",
    "lhotse": "lhotse",
    "ray": "ray",
    "onnx": "onnx onnxscript",
    "train": "accelerate tensorboard torchaudio",
    "asr": "peft",
    "lab": "num2words pocketsphinx praatio",
    "eval": "distillmos jiwer librosa loky matplotlib onnxruntime pesq pystoi rapidfuzz "
    "resemblyzer scipy sklearn speechmos transformers psutil",
    "bench": "psutil",
}
"""The extra that brings each module."""

app = typer.Typer(
    cls=Overview,
    help="Variable-frame-rate speech tokens. `dtm-zoo COMMAND --help` lists a command's options.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"token_normalize_func": lambda name: name.replace("_", "-")},
)
for module in (clips, corpus, recipe, evaluation, readability, lab, speed):
    app.add_typer(module.app)
app.add_typer(asr.app, name="asr")


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"dtm-zoo {version('dtm-zoo')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", help="Show the version and exit.", callback=_show_version, is_eager=True
        ),
    ] = False,
) -> None:
    """The options that come before a command."""


def _explain(error: Exception) -> str:
    if isinstance(error, ModuleNotFoundError):
        package = (error.name or "").partition(".")[0]
        extra = next(
            (name for name, packages in EXTRAS.items() if package in packages.split()), None
        )
        if extra is None:
            raise error
        command = sys.argv[1]  # An extra named after the command has all that it needs.
        return needs_extra(command, package, command if command in EXTRAS else extra)
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A file's name may not fit the locale.
        sys.stdout.reconfigure(errors="backslashreplace")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    log = logging.getLogger("dtm_zoo")
    log.handlers = [logging.StreamHandler()]
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        app(prog_name="dtm-zoo")
    except (InputError, OSError, ModuleNotFoundError) as error:
        sys.exit("dtm-zoo: " + " ".join(_explain(error).splitlines()))
