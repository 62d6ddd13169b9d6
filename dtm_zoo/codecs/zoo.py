"""Finding a model's folder and reading its description. Needs no torch."""

import hashlib
import os
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import Field, PositiveFloat

from dtm_zoo.codecs.config import CodecConfig
from dtm_zoo.errors import InputError
from dtm_zoo.files import HUB, read_json
from dtm_zoo.hub import download
from dtm_zoo.recipes import list_recipes
from dtm_zoo.settings import Settings
from dtm_zoo.space import TokenSpace

DEFAULT_MODEL = "vfr-ple-small"
CONFIG, WEIGHTS, CARD = "config.json", "model.safetensors", "README.md"
DISCRIMINATOR, SCORES = "discriminator.safetensors", "scores.json"
FORMAT_VERSION = 1


class ModelInfo(Settings):
    """config.json"""

    format_version: int = FORMAT_VERSION
    name: str
    fingerprint: str
    tau: PositiveFloat
    model: CodecConfig
    history: list[dict[str, Any]] = Field(default_factory=list)
    """The training runs behind the weights, oldest first."""

    @property
    def space(self) -> TokenSpace:
        return self.model.space(self.fingerprint)


def list_models() -> list[str]:
    """The names that `load` takes."""
    return sorted(path.parent.name for path in HUB.glob(f"*/{CONFIG}"))


def is_bundled(name: str) -> bool:
    return name in list_models()


def read_info(folder: Path) -> ModelInfo:
    path = folder / CONFIG
    if not path.is_file():
        raise InputError(f"{folder}: {CONFIG} is missing")
    values = read_json(path)
    version = values.get("format_version") if isinstance(values, dict) else None
    if not isinstance(version, int):
        raise InputError(f"{path}: not a dtm-zoo model")
    if version > FORMAT_VERSION:
        raise InputError(f"{path}: model format {version} is newer than this dtm-zoo; upgrade")
    return ModelInfo.parse(values, path)


def weights_digest(folder: Path) -> str:
    """Unlike the fingerprint, this covers the decoder and tau too."""
    with (folder / WEIGHTS).open("rb") as file:
        digest = hashlib.file_digest(file, "sha256")
    digest.update(repr(read_info(folder).tau).encode())
    return digest.hexdigest()[:16]


def name_of(space: TokenSpace) -> str | None:
    """The bundled model that makes tokens of `space`."""
    return next((name for name in list_models() if read_info(HUB / name).space == space), None)


def find_model(
    model: str | os.PathLike[str], files: tuple[str, ...] = (CONFIG, WEIGHTS), **hub_options: Any
) -> Path:
    """The folder of a bundled name, a local folder or a Hub id, tried in that order."""
    name, path = str(model), Path(model).expanduser()
    bundled = isinstance(model, str) and name in list_models()
    if bundled or path.is_dir():
        if hub_options.get("revision"):
            raise InputError(f"{name}: a revision applies only to a model on the Hub")
        return HUB / name if bundled else path
    if name in list_recipes():
        raise InputError(
            f"{name}: this recipe has no trained weights; train it, or use one of "
            + ", ".join(list_models())
        )
    if isinstance(model, str) and name.count("/") == 1 and not name.startswith((".", "/", "~")):
        return download(name, "model", files, **hub_options)
    nearest = get_close_matches(name, list_models(), n=1)
    hint = f"; did you mean '{nearest[0]}'?" if nearest else ""
    raise InputError(f"{name}: not a bundled model, a folder or a Hub id (org/name){hint}")
