"""Scoring a transcriber: its word errors, and whether it listens at all."""

from collections.abc import Sequence

import numpy as np
import torch

from dtm_zoo.asr.model import Transcriber
from dtm_zoo.core.errors import InputError
from dtm_zoo.report.bootstrap import INTERVALS, paired, pooled, resampling_groups
from dtm_zoo.report.error_rates import ErrorCounter
from dtm_zoo.report.tables import Cell, Table
from dtm_zoo.tokens.sequence import Tokens


def _shuffled(tokens: Tokens, rng: np.random.Generator) -> Tokens:
    """The same codes and durations, with the codes in another order."""
    codes = tokens.codes[torch.from_numpy(rng.permutation(len(tokens)))]
    return Tokens(codes, tokens.durations, tokens.num_samples, space=tokens.space)


@torch.no_grad()
def _losses(
    model: Transcriber, clips: Sequence[Tokens], texts: Sequence[str], size: int
) -> np.ndarray:
    """[utterances, 2]: summed loss, and text tokens."""
    found, order = np.zeros((len(clips), 2)), np.argsort([len(clip) for clip in clips])
    for chosen in np.array_split(order, -(-len(order) // size)):
        losses, counts = model([clips[i] for i in chosen], [texts[i] for i in chosen])
        found[chosen] = torch.stack([losses, counts], 1).cpu()
    return found


def score(
    model: Transcriber,
    clips: Sequence[Tokens],
    rows: Sequence[dict[str, str | None]],
    heard: Sequence[str],
    *,
    language: str,
    controls: bool,
    batch_size: int,
) -> Table:
    """`rows` have `text` and `speaker`. With `controls`, also the loss on shuffled tokens."""
    count = ErrorCounter(language)
    errors = {
        i: found for i, row in enumerate(rows) if (found := count(row["text"] or "", heard[i]))
    }
    if not errors:
        raise InputError("no row has a transcript to score against")
    groups = resampling_groups([rows[i]["speaker"] for i in errors])
    lines: list[list[Cell]] = [
        [f"{name} %", pooled([found[name] for found in errors.values()], groups)]
        for name in ("WER", "CER")
    ]
    if controls:
        rng, right = np.random.default_rng(0), [clips[i] for i in errors]
        texts = [rows[i]["text"] or "" for i in errors]
        own = _losses(model, right, texts, batch_size)
        lines.append(["loss with the right tokens", pooled(own, groups)])
        for name, wrong in {
            "codes shuffled within each utterance": [_shuffled(clip, rng) for clip in right],
            "tokens shuffled among utterances": [right[i] for i in rng.permutation(len(right))],
        }.items():
            lines.append(
                [f"rise with {name}", paired(_losses(model, wrong, texts, batch_size), own, groups)]
            )
    note = f"After {count.description}. {INTERVALS}"
    return Table(f"{len(errors)} utterances", ["measure", "value"], lines, note)
