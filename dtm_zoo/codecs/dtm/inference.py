"""The DTM network behind the interface that every codec offers."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dtm_zoo.audio import Wave
from dtm_zoo.codecs.base import Blocks, Codec
from dtm_zoo.codecs.dtm.config import Selection
from dtm_zoo.codecs.dtm.feeding import Decoding, Encoding, download, pieces, upload
from dtm_zoo.codecs.dtm.network import DTMNetwork
from dtm_zoo.codecs.dtm.selection import own_mask, selector_mask
from dtm_zoo.core.batching import batches
from dtm_zoo.core.errors import InputError
from dtm_zoo.nn.streams import Rows
from dtm_zoo.selectors import Frames
from dtm_zoo.selectors.ple import PathState, neighbour_distances
from dtm_zoo.tokens.batch import Features
from dtm_zoo.tokens.sequence import Tokens

CPU_BATCH_FRAMES, GPU_BATCH_FRAMES = 3072, 100_000
"""A CPU is fastest when a batch stays in its cache, and a GPU when it has much to do."""


class Encoded(NamedTuple):
    codes: Tensor
    durations: Tensor
    samples: int


class DTMInference(DTMNetwork, Codec):
    piece_size = 3072
    """Frames or tokens in one pass of a stack. Longer audio runs as a stream, in pieces."""
    defaults = Selection()
    """Of `encode`."""

    @property
    def _batch_frames(self) -> int:
        return CPU_BATCH_FRAMES if self.device.type == "cpu" else GPU_BATCH_FRAMES

    @property
    def latency(self) -> float | None:
        if not (span := self.config.longest_span):
            return None  # A token waits for its span's end, and a pause may last for ever.
        ahead = self.dense_encoder.reach.ahead
        frames = max(ahead + 1, span) if self.config.selects_early else ahead + span
        frames += sum(stage.reach.ahead for stage in (self.stem, self.dense_decoder, self.head))
        frames += span * (self.packed_encoder.reach.ahead + self.packed_decoder.reach.ahead)
        return frames / self.config.frame_rate

    def _selection(self, options: dict[str, Any]) -> Selection:
        given = {key: value for key, value in options.items() if value is not None}
        chosen = Selection.parse(self.defaults.model_dump() | given, self.name)
        self.check_token_rate(chosen.token_rate)
        if self.config.stride and (chosen.needs_features or chosen.threshold):
            raise InputError(f"{self.name} has a fixed rate, so it takes no selector")
        return chosen

    def _pieces(self, blocks: Blocks) -> Iterator[tuple[Wave, bool]]:
        return pieces(blocks(), self.piece_size * self.config.frame_samples)

    def _points(self, blocks: Blocks) -> Tensor:
        stream = Encoding(self, self.piece_size)
        return torch.cat([x for piece in self._pieces(blocks) for _, x in stream.analyze(*piece)])

    def _distances(self, blocks: Blocks) -> tuple[Tensor, int]:
        """PLE's steps over a clip, and its samples."""
        stream, path, samples = Encoding(self, self.piece_size), PathState(), 0
        steps: list[float] = []  # Not tensors: small survivors among large ones fragment the heap.
        for wave, last in self._pieces(blocks):
            samples += len(wave)
            for _, points in stream.analyze(wave, last):
                steps += path.distances(points).tolist()
        return torch.tensor(steps, dtype=torch.float64), samples

    def _latents(self, waves: Sequence[Tensor], options: Selection) -> tuple[Rows, Tensor]:
        """The quantizer's input for whole clips, laid end to end, and its durations."""
        size = self.config.frame_samples
        padded = [part for wave in waves for part in (wave, wave.new_zeros(-len(wave) % size))]
        samples = upload(torch.cat(padded), self.device).view(-1, size)
        dense, points = self.analyze(Rows(samples, [-(-len(wave) // size) for wave in waves]))
        columns = (dense.following(x).split() for x in (points, neighbour_distances(points)))
        masks = []
        for wave, own, distances in zip(waves, *columns, strict=True):
            distances[0] = 0
            if options.needs_features:
                frames = Frames(own.detach(), wave.numpy(force=True))
                masks.append(selector_mask(self, options, frames, len(wave)))
            else:
                masks.append(own_mask(self, options, distances, len(wave)))
        return self.compress(dense, torch.cat(masks))

    def _encode_long(
        self, blocks: Blocks, parts: Iterator[tuple[Wave, bool]], options: Selection
    ) -> Encoded:
        """A choice that depends on the whole clip takes a pass of its own over the audio."""
        keep = None
        if options.needs_features:
            whole = np.concatenate(list(blocks()))
            keep = selector_mask(self, options, Frames(self._points(blocks), whole), len(whole))
        elif not options.streams_in(self.config):
            keep = own_mask(self, options, *self._distances(blocks))
        stream, samples = Encoding(self, self.piece_size, keep, options.threshold), 0
        codes: list[int] = []
        durations: list[int] = []
        for wave, last in parts:
            new_codes, new_durations = stream(wave, last)
            codes += new_codes.tolist()
            durations += new_durations.tolist()
            samples += len(wave)
        return Encoded(torch.tensor(codes), torch.tensor(durations), samples)

    def _encode(self, clips: list[Blocks], **options: Any) -> list[Tokens]:
        selection, space = self._selection(options), self.space
        encoded: dict[int, Encoded] = {}

        def short_clips() -> Iterator[tuple[int, Tensor]]:
            for index, blocks in enumerate(clips):
                wave, last = next(parts := self._pieces(blocks))
                if last:
                    yield index, torch.from_numpy(wave)
                else:
                    encoded[index] = self._encode_long(
                        blocks, chain([(wave, last)], parts), selection
                    )

        room = self._batch_frames * space.frame_samples
        queued = []
        for batch in batches(short_clips(), lambda clip: len(clip[1]), room):
            latents, durations = self._latents([wave for _, wave in batch], selection)
            table = torch.stack([self.quantizer(latents.values).codes, durations], 1)
            queued.append(([(index, len(wave)) for index, wave in batch], latents.following(table)))
        # Only now do the codes leave the device, so that it never waits for the next batch.
        for owners, rows in queued:
            parts = rows.following(rows.values.cpu()).split()
            for (index, samples), part in zip(owners, parts, strict=True):
                encoded[index] = Encoded(part[:, 0], part[:, 1], samples)
        return [Tokens(*encoded[index], space=space) for index in range(len(clips))]

    def _features(self, waves: Sequence[Tensor], **options: Any) -> Features:
        latents, durations = self._latents(waves, self._selection(options))
        vectors, codes, loss = self.quantizer(latents.values)
        columns = (latents.values, vectors, codes, durations)
        return Features.of(*(latents.following(column).split() for column in columns), loss=loss)

    def _embed(self, codes: Tensor, durations: Tensor) -> Tensor:
        return self.quantizer.embed(codes)

    def _decode_many(self, clips: Sequence[Tokens]) -> Iterator[Tensor]:
        for batch in batches(clips, self._decoded_size, self._batch_frames):
            if batch[0].num_frames > self.piece_size:
                yield from super()._decode_many(batch)
                continue
            codes = upload(torch.cat([tokens.codes for tokens in batch]), self.device)
            durations = upload(torch.cat([tokens.durations for tokens in batch]), self.device)
            vectors = Rows(self.quantizer.embed(codes), list(map(len, batch)))
            frames = self.restore(vectors, durations, [tokens.num_frames for tokens in batch])
            samples = self.head(frames)
            waves = samples.following(download(samples.values))
            yield from (wave.flatten() for wave in waves.split())

    def _decoded_size(self, tokens: Tokens) -> int:
        """A long clip counts for more than a batch, so that it goes alone."""
        frames = tokens.num_frames
        return frames if frames <= self.piece_size else frames + self._batch_frames

    def _start_encoding(self, **options: Any) -> Encoding:
        selection = self._selection(options)
        if not selection.streams_in(self.config):
            raise InputError(
                f"{self.name}: a token_rate or selector needs the whole clip, so it cannot stream; "
                "steer a stream's rate with threshold=, or with codec.calibrate"
            )
        return Encoding(self, self.piece_size, tau=selection.threshold)

    def _start_decoding(self) -> Decoding:
        return Decoding(self, self.piece_size)
