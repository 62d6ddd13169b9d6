"""Scoring a transcriber: its word errors, and whether it listens at all."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from dtm_zoo.asr.model import Transcriber
from dtm_zoo.core.errors import InputError
from dtm_zoo.report.bootstrap import INTERVALS, paired, pooled, resampling_groups
from dtm_zoo.report.error_rates import ErrorCounter
from dtm_zoo.report.tables import Cell, Table
from dtm_zoo.tokens.sequence import Tokens


class Transcripts(NamedTuple):
    clips: list[Tokens]
    rows: list[dict[str, Any]]
    """Each has `text`, `speaker` and `heard`."""


def _shuffled(tokens: Tokens, rng: np.random.Generator) -> Tokens:
    """The same codes and durations, with the codes in another order."""
    codes = tokens.codes[torch.from_numpy(rng.permutation(len(tokens)))]
    return Tokens(codes, tokens.durations, tokens.num_samples, space=tokens.space)


@torch.no_grad()
def text_losses(
    model: Transcriber, clips: Sequence[Tokens], texts: Sequence[str], size: int
) -> np.ndarray:
    """[utterances, 2]: summed loss, and text tokens."""
    found, order = np.zeros((len(clips), 2)), np.argsort([len(clip) for clip in clips])
    for chosen in np.array_split(order, -(-len(order) // size)):
        losses, counts = model([clips[i] for i in chosen], [texts[i] for i in chosen])
        found[chosen] = torch.stack([losses, counts], 1).cpu()
    return found


def _measures(
    model: Transcriber, found: Transcripts, count: ErrorCounter, controls: bool, batch_size: int
) -> dict[str, Cell]:
    rows = found.rows
    errors = {i: e for i, row in enumerate(rows) if (e := count(row["text"] or "", row["heard"]))}
    if not errors:
        raise InputError("no row has a transcript to score against")
    groups = resampling_groups([rows[i]["speaker"] for i in errors])
    measures: dict[str, Cell] = {"utterances": len(errors)}
    for name in ("WER", "CER"):
        measures[f"{name} %"] = pooled([counts[name] for counts in errors.values()], groups)
    right, texts = [found.clips[i] for i in errors], [rows[i]["text"] for i in errors]

    def word_errors(heard: Sequence[str]) -> Cell:
        return pooled([counts["WER"] for counts in map(count, texts, heard) if counts], groups)

    if speller := model.speller:
        measures["draft WER %"] = word_errors([speller.spell([clip])[0] for clip in right])
    if controls:
        rng = np.random.default_rng(0)
        shuffled = [_shuffled(clip, rng) for clip in right]
        measures["WER % with codes shuffled"] = word_errors(model.transcribe(shuffled, batch_size))
        own = text_losses(model, right, texts, batch_size)
        measures["loss with the right tokens"] = pooled(own, groups)
        for name, wrong in {
            "codes shuffled within each utterance": shuffled,
            "tokens shuffled among utterances": [right[i] for i in rng.permutation(len(right))],
        }.items():
            losses = text_losses(model, wrong, texts, batch_size)
            measures[f"rise with {name}"] = paired(losses, own, groups)
    return measures


def score(
    model: Transcriber,
    configs: dict[str | None, Transcripts],
    count: ErrorCounter,
    *,
    controls: bool,
    batch_size: int,
) -> Table:
    """Error rates, a row for each config. With `controls`, also scores on shuffled tokens."""
    found = {k: _measures(model, one, count, controls, batch_size) for k, one in configs.items()}
    first, note = next(iter(found.values())), f"After {count.description}. {INTERVALS}"
    if len(found) == 1:
        title = f"{first.pop('utterances')} utterances"
        return Table(title, ["measure", "value"], list(first.items()), note)
    lines = [[name, *measures.values()] for name, measures in found.items()]
    return Table(f"{len(found)} configs", ["config", *first], lines, note)
