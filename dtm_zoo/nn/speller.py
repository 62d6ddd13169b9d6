"""A small reader of the codes. Training it along with a codec puts the words into its tokens."""

import math

from torch import Tensor, nn

from dtm_zoo.nn.kernels import Linear
from dtm_zoo.nn.streams import Rows
from dtm_zoo.nn.transformer import Stack

LETTERS = 256
"""The bytes of UTF-8, so that any language fits. Byte 0 is CTC's blank."""


class Speller(nn.Module):
    def __init__(self, width: int, stack: Stack) -> None:
        super().__init__()
        self.narrow, self.stack = Linear(width, stack.width), stack
        self.out = Linear(stack.width, LETTERS)
        # Most frames are blank. From an even start, some seeds settle on a letter as the filler.
        self.out.bias.data[0] = math.log(2 * LETTERS)

    def forward(self, vectors: Tensor, durations: Tensor, crops: int, frames: int) -> Tensor:
        """The quantizer's output [tokens, width] -> logits [crops, frames, LETTERS]."""
        x = self.narrow(vectors).repeat_interleave(durations, 0, output_size=crops * frames)
        return self.out(self.stack(Rows(x, [frames] * crops)).values).unflatten(0, (crops, frames))
