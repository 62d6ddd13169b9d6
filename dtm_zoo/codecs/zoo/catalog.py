"""Finding a model's folder and reading its description. Needs no torch."""

import math
import os
import re
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Self

from pydantic import Field, PositiveFloat

from dtm_zoo.codecs.dtm.config import CodecConfig, Selection
from dtm_zoo.codecs.merging.config import MergingConfig
from dtm_zoo.core.errors import InputError, refuse_newer
from dtm_zoo.core.files import HUB, digest, public_name, read_json
from dtm_zoo.core.hub import download
from dtm_zoo.core.recipes import list_recipes
from dtm_zoo.core.settings import Settings
from dtm_zoo.tokens.space import TokenSpace

DEFAULT_MODEL = "vfr-ple-small"
CONFIG, WEIGHTS, CARD = "config.json", "model.safetensors", "README.md"
DISCRIMINATOR, SCORES = "discriminator.safetensors", "scores.json"
HEARD = "heard.npz"
COMPANIONS = (DISCRIMINATOR, SCORES, HEARD)
"""Optional files that are true only of the weights beside them."""
FILES = (CONFIG, WEIGHTS, CARD, *COMPANIONS)
FORMAT_VERSION = 2
HUB_OPTIONS = ("revision", "token", "cache_dir", "local_files_only")


class ModelInfo(Settings):
    """config.json of a DTM codec."""

    format_version: int = FORMAT_VERSION
    name: str
    fingerprint: str
    tau: PositiveFloat
    model: CodecConfig
    options: Selection = Selection()
    """Defaults of `encode`."""
    history: list[dict[str, Any]] = Field(default_factory=list)
    """The training runs behind the weights, oldest first."""

    @property
    def space(self) -> TokenSpace:
        return self.model.space(self.fingerprint)

    @property
    def token_rate(self) -> float:
        return self.options.token_rate or self.model.token_rate

    @property
    def bitrate(self) -> float:
        return self.space.bitrate(self.token_rate)

    @property
    def has_weights(self) -> bool:
        return True

    def with_options(self, options: dict[str, Any]) -> Self:
        chosen = Selection.parse(self.options.model_dump() | options, self.name)
        fixed = self.model.token_rate
        if self.model.stride and not math.isclose(chosen.token_rate or fixed, fixed, rel_tol=1e-2):
            raise InputError(f"{self.name} has a fixed rate of {fixed:g} tokens a second")
        return self.model_copy(update={"name": spec(self.name, options), "options": chosen})


class MergingInfo(Settings):
    """config.json of a merging codec. Only a fine-tuned decoder is stored beside it."""

    format_version: int = FORMAT_VERSION
    name: str
    merging: MergingConfig
    backbone_fingerprint: str | None
    """Of the upstream weights, when they were last seen."""
    sample_rate: int
    frame_samples: int
    code_bits: tuple[int, int]
    """Of q1, and of each later codebook."""
    tuned: bool = False
    """Whether the decoder was trained, if only outside a recorded run."""
    history: list[dict[str, Any]] = Field(default_factory=list)

    def space_with(self, codebooks: int) -> TokenSpace:
        pooling, (first, later) = self.merging.pooling, self.code_bits
        return TokenSpace(
            fingerprint=digest(self.backbone_fingerprint or "", pooling, str(codebooks)),
            sample_rate=self.sample_rate,
            frame_samples=self.frame_samples,
            code_bits=first,
            codebooks=codebooks,
            residual_bits=None if later == first or codebooks == 1 else later,
            stride=1 if pooling == "none" else None,
        )

    @property
    def space(self) -> TokenSpace:
        return self.space_with(self.merging.codebooks)

    @property
    def token_rate(self) -> float:
        return self.merging.token_rate

    @property
    def has_weights(self) -> bool:
        return self.tuned or bool(self.history)

    def with_options(self, options: dict[str, Any]) -> Self:
        """With other backbone weights, the token space is unknown until they are loaded."""
        config = MergingConfig.parse(self.merging.model_dump() | options, self.name)
        update: dict[str, Any] = {"name": spec(self.name, options), "merging": config}
        same = (config.weights, config.revision) == (self.merging.weights, self.merging.revision)
        if not (same or self.has_weights):
            update["backbone_fingerprint"] = None
        return self.model_copy(update=update)


Info = ModelInfo | MergingInfo


def spec(name: str, options: dict[str, Any]) -> str:
    """`name:key=value,...`, for a name that may have options already."""
    bare, earlier = parse_spec(name)
    merged = sorted((earlier | options).items())
    pairs = ",".join(f"{key}={public_name(str(value))}" for key, value in merged)
    return f"{bare}:{pairs}" if pairs else name


def parse_spec(model: str | os.PathLike[str]) -> tuple[str | os.PathLike[str], dict[str, Any]]:
    """A model and the options after its name. A value may hold commas, as a path may."""
    match = isinstance(model, str) and re.fullmatch(r"(.+?):([\w-]+=.*)", model)
    if not match or os.path.exists(model):  # noqa: PTH110 (Path.exists raises on a long name)
        return model, {}
    pairs = [pair.partition("=") for pair in re.split(r",(?=\s*[\w-]+\s*=)", match[2])]
    options = {key.strip().replace("-", "_"): value.strip() for key, _, value in pairs}
    if len(options) < len(pairs):
        raise InputError(f"{model}: an option is given twice")
    return match[1], options


def list_models() -> list[str]:
    """The names that `load` takes."""
    return sorted(path.parent.name for path in HUB.glob(f"*/{CONFIG}"))


def is_bundled(name: str) -> bool:
    return name in list_models()


def read_info(folder: Path) -> Info:
    path = folder / CONFIG
    if not path.is_file():
        raise InputError(f"{folder}: {CONFIG} is missing")
    values = read_json(path)
    version = values.get("format_version") if isinstance(values, dict) else None
    if not isinstance(version, int):
        raise InputError(f"{path}: not a dtm-zoo model")
    refuse_newer(path, "model", version, FORMAT_VERSION)
    return (MergingInfo if "merging" in values else ModelInfo).parse(values, path)


def read_dtm_info(folder: Path) -> ModelInfo:
    info = read_info(folder)
    if not isinstance(info, ModelInfo):
        raise InputError(f"{info.name}: not a DTM codec; open it with dtm_zoo.load")
    return info


def weights_digest(folder: Path) -> str:
    """Unlike the fingerprint, this covers the decoder, tau and the options too."""
    info, weights = read_info(folder), folder / WEIGHTS
    decisive = repr(info.tau) if isinstance(info, ModelInfo) else info.space.fingerprint
    decisive += spec("", parse_spec(info.name)[1])
    return digest(decisive, weights.read_bytes() if weights.is_file() else b"")


def name_of(space: TokenSpace) -> str | None:
    """The bundled model that makes tokens of `space`."""
    for name in list_models():
        info = read_info(HUB / name)
        if info.space == space:
            return name
        if isinstance(info, MergingInfo) and info.space_with(space.codebooks) == space:
            return spec(name, {"codebooks": space.codebooks})
    return None


def find_model(
    model: str | os.PathLike[str], files: tuple[str, ...] = (CONFIG, WEIGHTS), **hub_options: Any
) -> Path:
    """The folder of a bundled name, a local folder or a Hub id, tried in that order."""
    name, path = str(model), Path(model).expanduser()
    bundled = isinstance(model, str) and is_bundled(name)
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
        return download(name, "model", (*files, CARD), **hub_options)
    nearest = get_close_matches(name, list_models(), n=1)
    hint = f"; did you mean '{nearest[0]}'?" if nearest else ""
    raise InputError(f"{name}: not a bundled model, a folder or a Hub id (org/name){hint}")


def describe(model: str | os.PathLike[str]) -> Info:
    """The config of anything that `load` takes, options applied. No weights are fetched."""
    model, options = parse_spec(model)
    options = {key: value for key, value in options.items() if key not in ("device", "dtype")}
    hub_options = {key: options.pop(key) for key in HUB_OPTIONS if key in options}
    info = read_info(find_model(model, (CONFIG,), **hub_options)).with_options(options)
    if isinstance(info, MergingInfo) and info.backbone_fingerprint:
        info.merging.check_rate(info.token_rate, info.space.frame_rate)
    return info
