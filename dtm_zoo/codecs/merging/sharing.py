"""Shared codes: Mimi keeps every frame, and a token's codes are divided among its frames.

With 8 codes: 8; 4 + 4; 3 + 3 + 2; and so on. A frame is decoded from its first few codebooks.
"""

import numpy as np
import torch
from torch import Tensor

from dtm_zoo.nn.packing import span_starts
from dtm_zoo.pretrained.backbones.mimi import Mimi
from dtm_zoo.selectors.frames import Starts
from dtm_zoo.selectors.partition import cheapest_partition

BEAM, LOUDNESS_EXPONENT = 8, 0.3


def depths(durations: Tensor, codebooks: int) -> Tensor:
    """How many codes each frame gets, [frames]. Earlier frames get the odd ones."""
    token = torch.repeat_interleave(durations)
    offset = torch.arange(len(token), device=token.device) - span_starts(durations)[token]
    return (codebooks + durations[token] - 1 - offset) // durations[token]


class CodeCandidates:
    """Each frame's best codes at each depth, and the error that they leave.

    Greedy residual quantization suits a full stack. A frame that stops early does better with a
    beam search, which any Mimi decoder reads as it is. At full depth the codes are Mimi's own.
    """

    def __init__(self, mimi: Mimi, latents: Tensor, codebooks: int) -> None:
        own = mimi.encode_frames(latents, codebooks)
        self.codes = own.repeat(codebooks, 1, 1)
        """[depth - 1, frames, codebooks]"""
        with torch.autocast(latents.device.type, enabled=False):
            target = mimi.acoustic.input_proj(latents.T[None])[0].T
            tables = [layer.codebook.embed for layer in mimi.acoustic.layers[: codebooks - 1]]
            rows = torch.arange(len(own), device=own.device)[:, None]
            left, paths, errors = target[:, None], own[:, None, :1], [target]
            for depth, table in enumerate(tables[: -(-codebooks // 2) - 1], 2):
                gaps = left.square().sum(-1, True) - 2 * left @ table.T + table.square().sum(1)
                best = gaps.flatten(1).topk(BEAM, largest=False).indices
                parent, code = best // len(table), best % len(table)
                left = left[rows, parent] - table[code]
                paths = torch.cat([paths[rows, parent], code[..., None]], -1)
                self.codes[depth - 1, :, :depth] = paths[:, 0]
                errors.append(left[:, 0])
            # No frame gets a depth between half and all of the codes.
            full = target - sum(table[own[:, book]] for book, table in enumerate(tables, 1))
            errors += [full] * (codebooks - len(errors))
            self.errors = mimi.acoustic.output_proj(torch.stack(errors).mT).square().sum(1)
            """[depth - 1, frames]"""

    def best_starts(self, wave: np.ndarray, count: int) -> Starts:
        """The spans of least total error. Errors in loud frames are heard more."""
        codebooks, frames = self.errors.shape
        loudness = np.sqrt(np.square(wave.reshape(frames, -1)).mean(1)) + 1e-5
        errors = self.errors.double().cpu().numpy() * loudness**LOUDNESS_EXPONENT
        costs = np.zeros((codebooks, frames))
        for length in range(1, codebooks + 1):
            for offset, depth in enumerate(depths(torch.tensor([length]), codebooks).tolist()):
                costs[length - 1, : max(frames - offset, 0)] += errors[depth - 1, offset:]
        return cheapest_partition(costs, count)

    def tokens(self, durations: Tensor) -> Tensor:
        """[tokens, codebooks]: the frames' codes, one frame after another."""
        codebooks, frames, _ = self.codes.shape
        depth = depths(durations, codebooks)
        chosen = self.codes[depth - 1, torch.arange(frames, device=depth.device)]
        return chosen[torch.arange(codebooks, device=depth.device) < depth[:, None]].view(
            -1, codebooks
        )


def shared_frames(mimi: Mimi, codes: Tensor, durations: Tensor) -> tuple[Tensor, Tensor]:
    """The decoder's input for each coded frame, [frames, dim], and how often to use it.

    A language model may give a token more frames than codes; those repeat the last coded one.
    """
    codebooks = codes.shape[1]
    depth = depths(durations.clamp(max=codebooks), codebooks)
    books = torch.arange(codebooks, device=codes.device)
    spread = codes.new_zeros(len(depth), codebooks).masked_scatter(books < depth[:, None], codes)
    vectors = mimi.embed(spread[:, :1])
    for count in depth.unique().tolist():
        vectors[depth == count] = mimi.embed(spread[depth == count, :count])
    repeats = torch.ones_like(depth)
    repeats[durations.clamp(max=codebooks).cumsum(0) - 1] += (durations - codebooks).clamp(min=0)
    return vectors, repeats
