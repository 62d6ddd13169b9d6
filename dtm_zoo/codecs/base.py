"""What every codec offers: encode and decode for files, arrays and lists."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Self, overload

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from dtm_zoo.audio import Clip, Wave, stream_array, stream_audio
from dtm_zoo.codecs.streams import Decoding, Encoding, StreamDecoder, StreamEncoder, as_array
from dtm_zoo.codecs.zoo.catalog import name_of
from dtm_zoo.codecs.zoo.saving import push_model
from dtm_zoo.core.errors import InputError
from dtm_zoo.nn.precision import PRECISIONS, autocast
from dtm_zoo.tokens.batch import Features, TokenBatch, unpadded
from dtm_zoo.tokens.grammar import Layout
from dtm_zoo.tokens.sequence import Tokens
from dtm_zoo.tokens.space import TokenSpace
from dtm_zoo.tokens.vocabulary import Vocabulary

Audio = str | os.PathLike[str] | Clip | Tensor | np.ndarray
Blocks = Callable[[], Iterator[Wave]]
"""Reads one clip from its start, at the codec's rate. It may be called more than once."""


def token_budget(samples: int, sample_rate: int, frame_samples: int, token_rate: float) -> int:
    """round(seconds * token_rate), at least 1 and at most one a frame."""
    return min(max(round(samples / sample_rate * token_rate), 1), -(-samples // frame_samples))


class Codec(nn.Module):
    """The interface of every codec. A family implements the methods that raise here."""

    name = "untrained"
    history: list[dict[str, Any]]
    """The training runs behind the weights, oldest first."""
    precision = torch.float32
    """Of matrix products while encoding and decoding. Weights stay in float32."""
    dtype = torch.float32
    """What the module was last cast to, and so the type of the features that it returns."""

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

    @property
    def latency(self) -> float | None:
        """Seconds from a sample into a stream encoder to that sample out of a stream decoder, at
        worst and without the time to compute. None if there is no bound."""
        return None

    def save_pretrained(
        self, folder: str | os.PathLike[str], *, half: bool = False, force: bool = False
    ) -> None:
        """Write the weights, the config with any options, and a card.

        Args:
            folder: Where `load` will find the model.
            half: Round the weights to half precision, which halves the file.
            force: Replace another model in that folder.
        """
        raise NotImplementedError

    def push_to_hub(self, repo_id: str, *, private: bool = True, token: str | None = None) -> str:
        """Upload the model, privately unless asked otherwise, and return the commit's URL."""
        return push_model(self.save_pretrained, repo_id, private=private, token=token)

    def _encode(self, clips: list[Blocks], **options: Any) -> list[Tokens]:
        raise NotImplementedError

    def _encode_variants(self, blocks: Blocks, variants: Sequence[dict[str, Any]]) -> list[Tokens]:
        return [self._encode([blocks], **variant)[0] for variant in variants]

    def _decode_many(self, clips: Sequence[Tokens]) -> Iterator[Tensor]:
        """Each clip's samples, or more."""
        return (torch.cat(list(self.decode_stream(tokens))) for tokens in clips)

    def _embed(self, codes: Tensor, durations: Tensor) -> Tensor:
        raise NotImplementedError

    def _features(self, waves: Sequence[Tensor], **options: Any) -> Features:
        raise NotImplementedError

    def _start_encoding(self, **options: Any) -> Encoding:
        raise NotImplementedError

    def _start_decoding(self) -> Decoding:
        raise NotImplementedError

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """A cast, ours or a parent module's, sets the precision and leaves the weights exact."""
        self.dtype = fn(torch.empty(0, dtype=self.dtype, device=self.device)).dtype
        self.precision = self.dtype if self.dtype in PRECISIONS.values() else torch.float32

        def uncast(tensor: Tensor) -> Tensor:
            changed = fn(tensor)
            return changed if changed.dtype == tensor.dtype else tensor.to(changed.device)

        return super()._apply(uncast, recurse)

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
        self.to(device, precision).eval()
        # glibc keeps free memory up to twice the largest block that it has seen freed, of at most
        # 32 MiB. With less, each batch's memory goes back to the system and is faulted in again.
        np.empty(33_000_000, np.uint8)

    @contextmanager
    def _inferring(self) -> Iterator[None]:
        with torch.no_grad(), autocast(self.device, self.precision):
            yield

    def _blocks(self, audio: Audio, sample_rate: int | None) -> Blocks:
        if isinstance(audio, str | os.PathLike | Clip):
            return partial(stream_audio, audio, self.sample_rate)
        audio = as_array(audio)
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
        """Encode speech as tokens.

        Args:
            audio: A file path, a `Clip`, a 1-D array or tensor, or a list of those.
            sample_rate: The arrays' rate in Hz. Files state their own.
            token_rate: Give each clip exactly round(seconds * token_rate) tokens.
            options: `selector` and `threshold` choose the cuts in another way.

        Returns:
            `Tokens`, or a list of them if `audio` is a list.

        Raises:
            InputError: If the audio cannot be read, or an option does not suit this codec.

        Example:
            >>> codec.encode("speech.flac").bitrate
        """
        self.check_token_rate(token_rate)
        many = isinstance(audio, list | tuple)
        items: Any = audio if many else [audio]
        clips = [self._blocks(item, sample_rate) for item in items]
        with self._inferring():
            encoded = self._encode(clips, token_rate=token_rate, **options)
        return encoded if many else encoded[0]

    def encode_variants(
        self, audio: Audio, sample_rate: int | None, variants: Sequence[dict[str, Any]]
    ) -> list[Tokens]:
        """One clip under several sets of options; a merging codec runs its encoder only once."""
        for variant in variants:
            self.check_token_rate(variant.get("token_rate"))
        with self._inferring():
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

    def _check_decodable(self, tokens: Tokens, own: TokenSpace) -> None:
        if not isinstance(tokens, Tokens):
            raise InputError(
                f"cannot decode a {type(tokens).__name__}: pass Tokens, as made by "
                "Tokens(codes, durations, space=codec.space)"
            )
        if tokens.space != own:
            self.check_space(tokens.space)
        tokens.check()

    def decode_stream(self, tokens: Tokens) -> Iterator[Tensor]:
        """The decoded audio as consecutive 1-D blocks on the CPU, in flat memory."""
        self._check_decodable(tokens, self.space)
        return self.stream_decoder().blocks(tokens, last=True)

    @overload
    def decode(self, tokens: Tokens) -> Tensor: ...

    @overload
    def decode(self, tokens: Sequence[Tokens]) -> list[Tensor]: ...

    def decode(self, tokens: Tokens | Sequence[Tokens]) -> Tensor | list[Tensor]:
        """Decode tokens to speech at `sample_rate`.

        Args:
            tokens: One clip's `Tokens`, or a list of them.

        Returns:
            A 1-D float32 tensor of exactly `num_samples` on the CPU, or a list of them.

        Raises:
            InputError: If another model made the tokens.

        Example:
            >>> wave = codec.decode(codec.encode("speech.flac"))
        """
        many, space = isinstance(tokens, list | tuple), self.space
        clips: Any = tokens if many else [tokens]
        for clip in clips:
            self._check_decodable(clip, space)
        with self._inferring():
            pairs = zip(self._decode_many(clips), clips, strict=True)
            waves = [wave[: clip.num_samples].float().clamp(-1, 1) for wave, clip in pairs]
        return waves if many else waves[0]

    def encode_batch(
        self, waves: Tensor, lengths: Tensor | Sequence[int] | None = None, **options: Any
    ) -> TokenBatch:
        """Encode a padded batch. What the padding holds never changes a clip's tokens.

        Args:
            waves: [batch, samples] at `sample_rate`, on any device.
            lengths: Each clip's samples; by default all of them.
            options: Those of `encode`.

        Returns:
            Padded codes and durations, on the device of `waves`.

        Example:
            >>> batch = codec.encode_batch(waves, torch.tensor([16000, 12000]))
            >>> waves, lengths = codec.decode_batch(batch)
        """
        clips = unpadded(waves.cpu() if isinstance(waves, Tensor) else waves, lengths)
        return TokenBatch.of(self.encode(clips, self.sample_rate, **options), waves.device)

    def decode_batch(self, batch: TokenBatch) -> tuple[Tensor, Tensor]:
        """Decode a padded batch.

        Returns:
            The audio [batch, samples], padded with zeros, and each clip's samples [batch], on the
            batch's device.
        """
        waves = pad_sequence(self.decode(list(batch)), batch_first=True)
        return waves.to(batch.codes.device), batch.num_samples

    def encode_features(
        self, waves: Tensor, lengths: Tensor | Sequence[int] | None = None, **options: Any
    ) -> Features:
        """The features before and after the quantizer, with gradients for the weights and `waves`.

        Args:
            waves: Floats [batch, samples] at `sample_rate`.
            lengths: Each clip's samples; by default all of them.
            options: Those of `encode`.

        Example:
            >>> codec.encode_features(waves, lengths).quantized.square().mean().backward()
        """
        clips = unpadded(waves, lengths)
        if not (waves.is_floating_point() and all(clip.isfinite().all() for clip in clips)):
            raise InputError("waves must be finite floats, with full scale at 1")
        with autocast(self.device, self.precision):
            found = self._features([clip.float() for clip in clips], **options)
        return found._replace(
            continuous=found.continuous.to(self.dtype), quantized=found.quantized.to(self.dtype)
        )

    def embed(self, tokens: Tokens | TokenBatch) -> Tensor:
        """The features after the quantizer, which the decoder works from.

        Returns:
            [tokens, dim] on the codec's device; for a batch, zero-padded [batch, tokens, dim].

        Example:
            >>> codec.embed(codec.encode("speech.flac")).shape
        """
        if isinstance(tokens, TokenBatch):
            return pad_sequence([self.embed(clip) for clip in tokens], batch_first=True)
        self._check_decodable(tokens, self.space)
        codes, durations = tokens.codes.to(self.device), tokens.durations.to(self.device)
        return self._embed(codes, durations).to(self.dtype)

    @torch.no_grad()
    def mean_features(self, tokens: Tokens) -> Tensor:
        """`embed`, averaged over time: [dim]."""
        return (tokens.durations / tokens.num_frames).to(self.device) @ self.embed(tokens).float()

    def stream_encoder(self, sample_rate: int | None = None, **options: Any) -> StreamEncoder:
        """Start encoding a stream of audio at `sample_rate`, which is by default the codec's.

        The stream holds all the state, so any number of them can share one codec.
        """
        return StreamEncoder(self, self._start_encoding(**options), sample_rate or self.sample_rate)

    def stream_decoder(self) -> StreamDecoder:
        """Start decoding a stream of tokens."""
        return StreamDecoder(self, self._start_decoding())

    def vocabulary(
        self, offset: int = 0, max_duration: int = 32, layout: Layout = "interleaved"
    ) -> Vocabulary:
        """Ids for a language model, starting at `offset`. `Vocabulary` explains the options."""
        return Vocabulary(self.space, offset, max_duration, layout=layout)
