"""Validation on held-out speech, through the same encode and decode that users call."""

from collections.abc import Sequence
from typing import Any

import torch
from accelerate import Accelerator

from dtm_zoo.codecs.base import Codec
from dtm_zoo.codecs.usage import CodebookUsage
from dtm_zoo.nn.mel import MultiScaleMel
from dtm_zoo.training.held_out import Speech

LISTENING_EXAMPLES = 3


def validate(
    codec: Codec, utterances: Sequence[Speech], accelerator: Accelerator, step: int
) -> dict[str, float]:
    """Each process scores its share; the main one also writes audio to TensorBoard."""
    rate, space = codec.eval().sample_rate, codec.space
    mel, usage = MultiScaleMel(rate), CodebookUsage(space.codebook_size)
    sums = torch.zeros(3)
    for index, utterance in enumerate(
        utterances[accelerator.process_index :: accelerator.num_processes]
    ):
        wave = torch.from_numpy(utterance.read(rate))
        with torch.compiler.set_stance("force_eager"):
            tokens = codec.encode(wave, rate)
            rebuilt = codec.decode(tokens)
        usage.add(tokens.codes)
        sums += torch.tensor([mel(rebuilt, wave), len(tokens), tokens.seconds])
        if accelerator.is_main_process and index < LISTENING_EXAMPLES:
            writer: Any = accelerator.get_tracker("tensorboard", unwrap=True)
            writer.add_audio(f"rebuilt/{index}", rebuilt.nan_to_num(), step, rate)
            writer.add_audio(f"original/{index}", wave.clamp(-1, 1), step, rate)
    codec.train()

    counts = torch.from_numpy(usage.counts).to(accelerator.device)
    usage.counts = accelerator.reduce(counts, "sum").cpu().numpy()
    distance, count, seconds = accelerator.reduce(sums.to(accelerator.device), "sum").tolist()
    return {
        "mel": distance / len(utterances),
        "token_rate": count / seconds,
        "codebook_used": usage.used,
        "codebook_perplexity": usage.perplexity,
    }
