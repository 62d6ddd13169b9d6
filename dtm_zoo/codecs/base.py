"""What every codec offers: encode and decode for files, arrays and lists."""

import math
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, overload

import numpy as np
import torch
from torch import Tensor, nn

from dtm_zoo.audio import Clip, Wave, stream_array, stream_audio
from dtm_zoo.codecs.zoo.catalog import name_of
from dtm_zoo.core import hub
from dtm_zoo.core.errors import InputError
from dtm_zoo.nn.precision import PRECISIONS, autocast
from dtm_zoo.tokens.sequence import Tokens
from dtm_zoo.tokens.space import TokenSpace
from dtm_zoo.tokens.vocabulary import Vocabulary

Audio = str | os.PathLike[str] | Clip | Tensor | np.ndarray
Blocks = Callable[[], Iterator[Wave]]
"""Reads one clip from its start, at the codec's rate. It may be called more than once."""


def token_budget(num_samples: int, space: TokenSpace, token_rate: float) -> int:
    """round(seconds * token_rate), at least 1 and at most one a frame."""
    wanted = round(num_samples / space.sample_rate * token_rate)
    return min(max(wanted, 1), space.frames(num_samples))


class Codec(nn.Module):
    name = "untrained"
    history: list[dict[str, Any]]
    """The training runs behind the weights, oldest first."""
    precision = torch.float32
    """Of matrix products while encoding and decoding. Weights stay in float32."""

    @property
    def space(self) -> TokenSpace:
        raise NotImplementedError

    @property
    def sample_rate(self) -> int:
        raise NotImplementedError

    @property
    def nominal_token_rate(self) -> float:
        raise NotImplementedError

    @property
    def settings(self) -> dict[str, Any]:
        """What decides the tokens, besides the token space and the arguments of `encode`."""
        return {"dtype": str(self.precision).removeprefix("torch.")}

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def code_vectors(self) -> Tensor:
        """The first codebook, [codes, dim]."""
        raise NotImplementedError

    def mean_features(self, tokens: Tokens) -> Tensor:
        """The quantized features that the decoder works from, averaged over time: [dim]."""
        raise NotImplementedError

    def save_pretrained(
        self, folder: str | os.PathLike[str], *, half: bool = False, force: bool = False
    ) -> None:
        raise NotImplementedError

    def push_to_hub(self, repo_id: str, *, private: bool = True, token: str | None = None) -> str:
        """Upload the model, privately unless asked otherwise, and return the commit's URL."""
        with tempfile.TemporaryDirectory() as folder:
            self.save_pretrained(folder)
            return hub.upload(Path(folder), repo_id, "model", ["*"], private=private, token=token)

    def _encode(self, clips: list[Blocks], **options: Any) -> list[Tokens]:
        raise NotImplementedError

    def _encode_variants(self, blocks: Blocks, variants: Sequence[dict[str, Any]]) -> list[Tokens]:
        return [self._encode([blocks], **variant)[0] for variant in variants]

    def _decode(self, tokens: Tokens) -> Iterator[Tensor]:
        """Blocks that add up to `tokens.num_samples` or more."""
        raise NotImplementedError

    def place(self, device: str | torch.device, dtype: str | torch.dtype) -> None:
        """Make ready for inference on `device`, with matrix products in `dtype`."""
        precision = PRECISIONS.get(str(dtype).removeprefix("torch."))
        if precision is None:
            raise InputError(f"dtype is '{dtype}'; it must be one of {', '.join(PRECISIONS)}")
        try:
            torch.empty(0, device=device)
        except (RuntimeError, AssertionError) as error:
            cause = str(error).splitlines()[0]
            raise InputError(f"device '{device}' cannot be used: {cause}") from None
        self.precision = precision
        self.to(device).eval()

    def _autocast(self) -> torch.autocast:
        return autocast(self.device, self.precision)

    def _blocks(self, audio: Audio, sample_rate: int | None) -> Blocks:
        if isinstance(audio, str | os.PathLike | Clip):
            return partial(stream_audio, audio, self.sample_rate)
        if isinstance(audio, Tensor):
            audio = (audio.float() if audio.is_floating_point() else audio).numpy(force=True)
        if not isinstance(audio, np.ndarray):
            raise InputError(
                f"cannot encode a {type(audio).__name__}: pass a path, a 1-D tensor or array, "
                "or a list of those"
            )
        if sample_rate is None:
            raise InputError("an array needs its rate, as in encode(wave, sample_rate=16000)")
        return partial(stream_array, audio, sample_rate, self.sample_rate)

    def check_token_rate(self, token_rate: float | None) -> None:
        if token_rate is None:
            return
        space = self.space
        if space.stride and not math.isclose(token_rate, space.frame_rate / space.stride):
            raise InputError(
                f"{self.name} has a fixed rate of {space.frame_rate / space.stride:g} tokens "
                f"a second, so token_rate cannot be {token_rate:g}"
            )
        if not 0 < token_rate <= space.frame_rate:
            raise InputError(
                f"token_rate is {token_rate:g}; it must be above 0 and at most {space.frame_rate:g}"
            )

    @overload
    def encode(
        self,
        audio: Audio,
        sample_rate: int | None = None,
        *,
        token_rate: float | None = None,
        **options: Any,
    ) -> Tokens: ...

    @overload
    def encode(
        self,
        audio: list[Any] | tuple[Any, ...],
        sample_rate: int | None = None,
        *,
        token_rate: float | None = None,
        **options: Any,
    ) -> list[Tokens]: ...

    def encode(
        self,
        audio: Audio | Sequence[Audio],
        sample_rate: int | None = None,
        *,
        token_rate: float | None = None,
        **options: Any,
    ) -> Tokens | list[Tokens]:
        """Tokens for a file or a 1-D array at `sample_rate`; a list of them for a list.

        With `token_rate`, each clip gets exactly round(seconds * token_rate) tokens.
        """
        self.check_token_rate(token_rate)
        many = isinstance(audio, list | tuple)
        items: Any = audio if many else [audio]
        clips = [self._blocks(item, sample_rate) for item in items]
        with torch.no_grad(), self._autocast():
            encoded = self._encode(clips, token_rate=token_rate, **options)
        return encoded if many else encoded[0]

    def encode_variants(
        self, audio: Audio, sample_rate: int | None, variants: Sequence[dict[str, Any]]
    ) -> list[Tokens]:
        """One clip under several sets of options; a merging codec runs its encoder only once."""
        for variant in variants:
            self.check_token_rate(variant.get("token_rate"))
        with torch.no_grad(), self._autocast():
            return self._encode_variants(self._blocks(audio, sample_rate), variants)

    def check_space(
        self, space: TokenSpace, what: object = "the tokens", maker: str | None = None
    ) -> None:
        """Refuse what another model made."""
        if space != self.space:
            maker = maker or name_of(space) or "another model"
            raise InputError(
                f"{what}: made by {maker} (token space {space.fingerprint}), so {self.name} "
                f"(token space {self.space.fingerprint}) cannot read them"
            )

    def _check_decodable(self, tokens: Tokens) -> None:
        if not isinstance(tokens, Tokens):
            raise InputError(
                f"cannot decode a {type(tokens).__name__}: pass Tokens, as made by "
                "Tokens(codes, durations, space=codec.space)"
            )
        self.check_space(tokens.space)
        tokens.check()

    def decode_stream(self, tokens: Tokens) -> Iterator[Tensor]:
        """The decoded audio as consecutive 1-D blocks on the CPU, in flat memory."""
        self._check_decodable(tokens)
        blocks, remaining = self._decode(tokens), tokens.num_samples
        while remaining:
            with torch.no_grad(), self._autocast():
                block = next(blocks)[:remaining].float().clamp(-1, 1).cpu()
            remaining -= len(block)
            yield block

    @overload
    def decode(self, tokens: Tokens) -> Tensor: ...

    @overload
    def decode(self, tokens: Sequence[Tokens]) -> list[Tensor]: ...

    def decode(self, tokens: Tokens | Sequence[Tokens]) -> Tensor | list[Tensor]:
        """A 1-D float tensor of exactly `num_samples`, on the CPU; a list for a list."""
        if isinstance(tokens, Tokens) or not isinstance(tokens, list | tuple):
            return torch.cat(list(self.decode_stream(tokens)))  # type: ignore[arg-type]
        for one in tokens:
            self._check_decodable(one)
        return self._decode_many(tokens)

    def _decode_many(self, batch: Sequence[Tokens]) -> list[Tensor]:
        return [self.decode(tokens) for tokens in batch]

    def vocabulary(self, offset: int = 0, max_duration: int = 32) -> Vocabulary:
        """Ids for a language model, starting at `offset`."""
        return Vocabulary(self.space, offset, max_duration)
