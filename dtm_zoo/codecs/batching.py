"""Many short clips through the DTM network at once, end to end and without padding.

A GPU needs this to be busy. The host waits for it twice a batch: for PLE, and for the codes.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dtm_zoo.audio import Wave
from dtm_zoo.codecs.network import DTMNetwork, Mask, run_lengths
from dtm_zoo.selectors.ple import Distances, neighbour_distances
from dtm_zoo.tokens import Tokens

BATCH_FRAMES = 100_000
Item = TypeVar("Item")


def groups(items: Iterable[Item], frames: Callable[[Item], int | None]) -> Iterator[list[Any]]:
    """Consecutive items, up to BATCH_FRAMES together. One without a size goes alone."""
    group: list[Item] = []
    room = BATCH_FRAMES
    for item in items:
        size = frames(item)
        if group and (size is None or size > room):
            yield group
            group, room = [], BATCH_FRAMES
        group.append(item)
        room = -1 if size is None else room - size
    if group:
        yield group


def _sent(values: Tensor, device: torch.device) -> Tensor:
    return (values.pin_memory() if device.type == "cuda" else values).to(device, non_blocking=True)


def encode_batch(
    network: DTMNetwork, waves: Sequence[Wave], select: Callable[[Distances, int], Mask]
) -> list[tuple[Tensor, Tensor]]:
    """Codes and durations of each clip. `select` gets a clip's distances and its samples."""
    hop, device = network.config.frame_samples, network.stem.stft.window.device
    audio = _sent(torch.from_numpy(np.concatenate(waves)), device).split(list(map(len, waves)))
    stems = [network.stem(F.pad(wave, (0, -len(wave) % hop))[None])[0] for wave in audio]
    frames = list(map(len, stems))
    dense = network.dense_encoder(torch.cat(stems), frames)

    masks = []
    paths = np.split(neighbour_distances(dense), np.cumsum(frames)[:-1])
    for distances, wave in zip(paths, waves, strict=True):
        distances[0] = 0
        masks.append(select(distances, len(wave)))
    durations, counts = run_lengths(np.concatenate(masks)), [int(mask.sum()) for mask in masks]
    sent = _sent(durations, device)
    codes = network.quantize(network.pack(dense, sent), sent, counts).codes.cpu()
    return list(zip(codes.split(counts), durations.split(counts), strict=True))


def decode_batch(network: DTMNetwork, batch: Sequence[Tokens]) -> list[Tensor]:
    """Each clip's audio, on the CPU."""
    device, frames = network.stem.stft.window.device, [tokens.num_frames for tokens in batch]
    codes = _sent(torch.cat([tokens.codes for tokens in batch]), device)
    durations = _sent(torch.cat([tokens.durations for tokens in batch]), device)
    vectors = network.expand(network.quantizer.embed(codes), durations, list(map(len, batch)))
    dense = network.dense_decoder(network.unpack(vectors, durations, sum(frames)), frames)
    waves = [
        network.head.synthesize(network.head(rows[None]))[0, : tokens.num_samples]
        for rows, tokens in zip(dense.split(frames), batch, strict=True)
    ]
    return list(torch.cat(waves).float().clamp(-1, 1).cpu().split(list(map(len, waves))))
