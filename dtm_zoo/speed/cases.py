"""What is timed, and the ratios that matter."""

import itertools
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
import transformers
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from dtm_zoo.audio import Wave, resample, write_audio
from dtm_zoo.codecs.base import Codec
from dtm_zoo.codecs.dtm.codec import DTMCodec
from dtm_zoo.nn.kernels import project
from dtm_zoo.nn.precision import PRECISIONS
from dtm_zoo.pretrained.loading import load_model
from dtm_zoo.selectors.ple import neighbour_distances
from dtm_zoo.speed.timing import Case, seconds_of
from dtm_zoo.tokens.sequence import Tokens

RATE, PEER, PEER_RATE = 16_000, "Mimi in transformers", 24_000
CORPUS_SECONDS = 600


def useful_operations(codec: DTMCodec, side: str) -> float:
    """Floating-point operations in an audio-second of the `encoder` or the `decoder`: each weight
    of a matrix or convolution once for each row that it serves, and attention within its window."""
    config, stem, head = codec.config, codec.stem, codec.head
    rows = {f"dense_{side}": config.frame_rate, f"packed_{side}": config.token_rate}
    layers = [(getattr(codec, part), rate) for part, rate in rows.items()]
    layers.append(((stem if side == "encoder" else head).project, config.sample_rate / config.hop))
    if (config.stem if side == "encoder" else config.head) == "complex":
        layers.append((stem.downsample if side == "encoder" else head.upsample, config.frame_rate))
    total = sum(w.numel() * rate for part, rate in layers for w in part.parameters() if w.dim() > 1)
    for part, rate in rows.items():
        shape = getattr(config, part)
        total += shape.layers * 2 * (shape.window + 1) * config.width * rate if shape.window else 0
    return 2 * total


def changed_share(ours: Sequence[Tokens], theirs: Sequence[Tokens]) -> float:
    """The share of `theirs` that has no token of the same start and codes in `ours`."""

    def keyed(batch: Sequence[Tokens]) -> set[tuple[int, int, str]]:
        return {
            (index, start, str(codes))
            for index, tokens in enumerate(batch)
            for start, codes in zip(tokens.starts.tolist(), tokens.codes.tolist(), strict=True)
        }

    return len(keyed(theirs) - keyed(ours)) / sum(map(len, theirs))


def stream_both_ways(codec: Codec, wave: Wave, size: int = RATE // 50) -> None:
    """Encode and decode one stream, in blocks of `size` samples."""
    encoder, decoder = codec.stream_encoder(RATE), codec.stream_decoder()
    for block in np.split(wave, range(size, len(wave), size)):
        decoder.push(encoder.push(block))
    decoder.push(encoder.flush())
    decoder.flush()


class Suite:
    """Collects cases on the same speech, and the pairs of them to compare."""

    def __init__(self, waves: Sequence[Wave], device: str, dtype: str, scratch: Path) -> None:
        self.waves, self.device, self.dtype, self.scratch = waves, device, dtype, scratch
        self.seconds = sum(map(len, waves)) / RATE
        self.cases: dict[str, Case] = {}
        self.peer: dict[str, Case] = {}
        self.ratios: list[tuple[str, Case, Case, float]] = []
        """A name, two cases, and a factor on the first's rate over the second's."""

    def _add(self, name: str, run: Callable[[], object], amount: float | None = None) -> Case:
        return self.cases.setdefault(name, Case(name, run, amount or self.seconds))

    def _codec(self, codec: Codec, token_rate: float | None = None) -> tuple[Case, Case]:
        waves = [resample(wave, RATE, codec.sample_rate) for wave in self.waves]
        encode = partial(codec.encode, waves, codec.sample_rate, token_rate=token_rate)
        decode = partial(codec.decode, encode())
        return self._add(f"{codec.name}, encode", encode), self._add(
            f"{codec.name}, decode", decode
        )

    def add_peer(self, weights: str) -> None:
        """Mimi with 8 codebooks, on clips sorted by length, at its fastest batch size."""
        model = load_model(transformers.MimiModel, weights, dtype=self.dtype).to(self.device)
        waves = sorted(
            (torch.from_numpy(resample(w, RATE, PEER_RATE)) for w in self.waves), key=len
        )

        @torch.no_grad()
        def encode(size: int) -> list[Tensor]:
            batches = (pad_sequence(waves[i : i + size], True) for i in range(0, len(waves), size))
            inputs = (batch[:, None].to(self.device, model.dtype) for batch in batches)
            return [model.encode(x, num_quantizers=8).audio_codes.cpu() for x in inputs]

        @torch.no_grad()
        def decode(batches: list[Tensor]) -> list[Tensor]:
            return [model.decode(codes.to(self.device)).audio_values.cpu() for codes in batches]

        sizes = [size for size in (1, 4, 16, 64) if size <= len(waves)]
        choices: dict[str, dict[int, Callable[[], object]]] = {
            "encode": {size: partial(encode, size) for size in sizes},
            "decode": {size: partial(decode, encode(size)) for size in sizes},
        }
        for job, runs in choices.items():
            best = min((seconds_of(run), size) for size, run in runs.items())[1]
            self.peer[job] = self._add(f"{PEER} (batch {best}), {job}", runs[best])

    def add_model(self, codec: Codec) -> None:
        for job, case in zip(("encode", "decode"), self._codec(codec), strict=True):
            if self.peer:
                self.ratios.append((f"{case.name}, over Mimi's", case, self.peer[job], 1))

    def add_full_size(self, recipe: str) -> None:
        """Random weights at the recipe's token rate, beside the machine's best matrix product."""
        codec = DTMCodec.from_recipe(recipe)
        codec.name += " with random weights"
        codec.place(self.device, self.dtype)
        size = 2048 if self.device == "cpu" else 8192
        a, b = torch.randn(2, size, size, device=self.device, dtype=PRECISIONS[self.dtype])
        products = [torch.no_grad()(partial(multiply, a, b)) for multiply in (torch.mm, project)]
        best = min(products, key=lambda run: min(seconds_of(run) for _ in range(3)))
        peak = self._add("matrix product", lambda: [best() for _ in range(4)], 8 * size**3 / 1e9)
        peak.unit, rate = "GFLOP/s", codec.config.token_rate
        for side, case in zip(("encoder", "decoder"), self._codec(codec, rate), strict=True):
            work = useful_operations(codec, side) / 1e9
            self.ratios.append((f"{case.name}, share of the matrix rate", case, peak, work))

    def add_overheads(self, codec: DTMCodec, long_minutes: int) -> None:
        """PLE, short clips, a stream, the corpus tool and a long file, beside the encoder."""
        from dtm_zoo.corpus.tokenizing import tokenize  # The other cases need no corpus extra.

        bare, folder = self._codec(codec)[0], self.scratch / "corpus"
        features = [codec.features(wave, RATE) for wave in self.waves]
        ple = self._add("PLE", lambda: [codec.select(neighbour_distances(x)) for x in features])
        self.ratios.append(("PLE, percent of encoding", bare, ple, 100))

        speech = np.concatenate(self.waves)
        seconds = np.split(speech, range(RATE, len(speech), RATE))
        short = self._add("encode one-second clips", partial(codec.encode, seconds, RATE))
        self.ratios.append(("one-second clips, over whole ones", short, bare, 1))
        self._add(
            "one stream in 20 ms blocks, both ways",
            partial(stream_both_ways, codec, speech[: 8 * RATE]),
            min(8, self.seconds),
        )

        copies = -(-CORPUS_SECONDS // int(self.seconds + 1))
        for copy, (index, wave) in itertools.product(range(copies), enumerate(self.waves)):
            write_audio(folder / f"{copy}-{index}.flac", [wave], RATE)

        def corpus() -> None:
            tokenize(folder, tempfile.mkdtemp(dir=self.scratch), codec)

        same = partial(codec.encode, copies * list(self.waves), RATE)
        alone = self._add("encode the same clips from memory", same, copies * self.seconds)
        tool = self._add("tokenize FLAC files", corpus, copies * self.seconds)
        self.ratios.append(("tokenize, over the bare encoder", tool, alone, 1))

        files = []
        for minutes in (1, long_minutes):
            path, minute = (
                self.scratch / f"{minutes}.flac",
                np.resize(speech, 60 * RATE),
            )
            write_audio(path, itertools.repeat(minute, minutes), RATE)
            files.append(
                self._add(
                    f"encode a {minutes}-minute file", partial(codec.encode, path), 60 * minutes
                )
            )
        self.ratios.append((f"cost a second, {long_minutes} minutes over 1", files[0], files[1], 1))
