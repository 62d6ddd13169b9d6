"""DTMCodec: the class that users load."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from dtm_zoo.codecs.base import Audio
from dtm_zoo.codecs.dtm.config import CodecConfig
from dtm_zoo.codecs.dtm.inference import DTMInference
from dtm_zoo.codecs.dtm.selection import fitted_tau
from dtm_zoo.codecs.zoo import catalog
from dtm_zoo.codecs.zoo.saving import save_model
from dtm_zoo.codecs.zoo.weights import fingerprint, load_weights
from dtm_zoo.core.errors import InputError
from dtm_zoo.core.recipes import read_recipe, recipe_name
from dtm_zoo.tokens.space import TokenSpace

ENCODER_PARTS = (
    "stem",
    "dense_encoder",
    "pack",
    "encoder_durations",
    "packed_encoder",
    "quantizer",
)


def _default_tau(codec: "DTMCodec", state: dict[str, Any], prefix: str, *_: Any) -> None:
    """Exports keep tau in their config, so weights alone leave it as it is."""
    state.setdefault(f"{prefix}_extra_state", codec.get_extra_state())


class DTMCodec(DTMInference):
    """A DTM codec of any size and rate, or its fixed-rate twin.

    Attributes:
        tau: PLE's threshold. A larger one gives fewer tokens. It is part of the state dict.

    Example:
        >>> codec = DTMCodec.from_pretrained("vfr-ple-small")
        >>> wave = codec.decode(codec.encode("speech.flac"))
    """

    def __init__(self, config: CodecConfig, tau: float = 1.0) -> None:
        with torch.inference_mode(False):
            super().__init__(config, tau)
        self.history = []
        self._space: tuple[list[tuple[int, object]], TokenSpace] | None = None
        self.register_load_state_dict_pre_hook(_default_tau)

    @classmethod
    def from_recipe(cls, recipe: str | Path, overrides: Sequence[str] = ()) -> Self:
        """Build an untrained codec.

        Args:
            recipe: A bundled recipe or a YAML file, with any overlays joined by `+`.
            overrides: Settings such as `model.width=128`.

        Example:
            >>> DTMCodec.from_recipe("vfr-ple+fsq")
        """
        tree = read_recipe(recipe, overrides)
        if tree.get("merging"):
            raise InputError(f"{recipe}: this recipe tunes a merging codec, not a DTM codec")
        codec = cls(CodecConfig.parse(tree["model"], f"{recipe}: model"))
        codec.name = recipe_name(recipe)
        return codec

    @classmethod
    def from_pretrained(
        cls, model: str | os.PathLike[str] = catalog.DEFAULT_MODEL, **options: Any
    ) -> Self:
        """Load a trained codec.

        Args:
            model: A bundled name, a folder or a Hub id. Options may follow, as in
                `vfr-ple-small:token_rate=25`.
            options: `device` and `dtype`; for the Hub, `revision`, `token`, `cache_dir` and
                `local_files_only`; and any option of `encode`, which becomes its default.

        Raises:
            InputError: If the model is missing or damaged, or an option is unknown.

        Example:
            >>> DTMCodec.from_pretrained("vfr-ple-small", dtype="bfloat16", token_rate=25)
        """
        model, named = catalog.parse_spec(model)
        options = named | options
        device, dtype = options.pop("device", "cpu"), options.pop("dtype", "float32")
        hub_options = {key: options.pop(key) for key in catalog.HUB_OPTIONS if key in options}
        folder = catalog.find_model(model, **hub_options)
        info = catalog.read_dtm_info(folder)
        with torch.random.fork_rng(devices=[]):
            codec = cls(info.model, info.tau)
        load_weights(codec, folder / catalog.WEIGHTS)
        if codec.space != info.space:
            raise InputError(
                f"{folder}: {catalog.WEIGHTS} and {catalog.CONFIG} do not belong together: "
                f"the token space is {codec.space.fingerprint}, not {info.fingerprint}"
            )
        codec.name, codec.history, codec.defaults = info.name, info.history, info.options
        codec.use_selection(**options)
        with torch.inference_mode(False):
            codec.place(device, dtype)
        return codec

    def save_pretrained(
        self, folder: str | os.PathLike[str], *, half: bool = False, force: bool = False
    ) -> None:
        self._space = None
        info = catalog.ModelInfo(
            name=self.name,
            fingerprint=self.space.fingerprint,
            tau=self.tau,
            model=self.config,
            options=self.defaults,
            history=self.history,
        )
        weights = {key: value for key, value in self.state_dict().items() if key != "_extra_state"}
        save_model(Path(folder).expanduser(), info, weights, half=half, force=force)

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self.tau, dtype=torch.float64)

    def set_extra_state(self, state: Tensor) -> None:
        self.tau = float(state)

    def use_selection(self, **options: Any) -> None:
        """Make options of `encode` this codec's defaults, and add them to its name."""
        self.defaults = self._selection(options)
        self.name = catalog.spec(self.name, options)

    def calibrate(
        self,
        clips: Sequence[Audio],
        sample_rate: int | None = None,
        token_rate: float | None = None,
    ) -> float:
        """Set `tau` so that these clips get a token rate on average.

        Args:
            clips: Files or 1-D arrays of the kind of speech that you will encode.
            sample_rate: The arrays' rate in Hz.
            token_rate: Tokens a second; the recipe's by default.

        Returns:
            The new `tau`.

        Example:
            >>> codec.calibrate(["speech.flac"], token_rate=40)
        """
        self.check_token_rate(token_rate)
        config = self.config
        with self._inferring():
            steps = [self._distances(self._blocks(clip, sample_rate))[0].numpy() for clip in clips]
        ratio = token_rate / config.frame_rate if token_rate else config.keep_ratio
        self.tau = fitted_tau(config, steps, ratio * sum(map(len, steps)))
        return self.tau

    def features(self, audio: Audio, sample_rate: int | None = None) -> Tensor:
        """What PLE selects on, [frames, dim]: by default, the dense encoder's output."""
        with self._inferring():
            return self._points(self._blocks(audio, sample_rate))

    def code_vectors(self) -> Tensor:
        codes = torch.arange(2**self.config.quantizer.bits, device=self.device)
        return self.quantizer.points(codes).detach()

    @property
    def sample_rate(self) -> int:
        return self.config.sample_rate

    @property
    def nominal_token_rate(self) -> float:
        return self.config.token_rate

    @property
    def settings(self) -> dict[str, Any]:
        return super().settings | {"tau": self.tau} | self.defaults.model_dump(exclude_none=True)

    @property
    def space(self) -> TokenSpace:
        weights = [w for part in ENCODER_PARTS for w in getattr(self, part).named_parameters(part)]
        # Without PyTorch's count of changes to a weight, the hash is simply made every time.
        state = [(w.data_ptr(), getattr(w, "_version", object())) for _, w in weights]
        if self._space is None or self._space[0] != state or self.training:
            description = json.dumps(self.config.encoder_settings)
            self._space = state, self.config.space(fingerprint(description, weights))
        return self._space[1]

    def train(self, mode: bool = True) -> Self:
        self._space = None  # A fused optimiser changes weights without leaving a trace.
        return super().train(mode)
