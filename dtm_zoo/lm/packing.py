"""Several sequences in one row, with no attention from one to another."""

from bisect import bisect_left, insort
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import datasets
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import PreTrainedModel

from dtm_zoo.core.errors import InputError
from dtm_zoo.lm.sequences import IDS
from dtm_zoo.tokens.vocabulary import IGNORED_LABEL

PADDING = {"input_ids": 0, "labels": IGNORED_LABEL, "position_ids": 0}


def _best_fit(sizes: list[int], length: int) -> list[list[int]]:
    """Indices for each row. The longest goes first, into the fullest row that has room."""
    rows: list[list[int]] = []
    rooms: list[tuple[int, int]] = []
    for index in sorted(range(len(sizes)), key=lambda index: -sizes[index]):
        place = bisect_left(rooms, (sizes[index], 0))
        room, row = rooms.pop(place) if place < len(rooms) else (length, len(rows))
        if row == len(rows):
            rows.append([])
        rows[row].append(index)
        insort(rooms, (room - sizes[index], row))
    return rows


def _packed(batch: dict[str, list[Any]], length: int) -> dict[str, list[list[int]]]:
    sizes = [len(ids) for ids in batch["input_ids"]]
    if max(sizes) > length:
        raise InputError(
            f"a sequence of {max(sizes)} ids does not fit a row of {length}; "
            f"build the sequences with max_length={length}"
        )
    columns = {
        "input_ids": batch["input_ids"],
        # A first label would be predicted from the end of the sequence before.
        "labels": [[IGNORED_LABEL, *labels[1:]] for labels in batch["labels"]],
        "position_ids": [range(size) for size in sizes],
    }
    rows = _best_fit(sizes, length)
    return {
        name: [[*chain.from_iterable(column[index] for index in row)] for row in rows]
        for name, column in columns.items()
    }


def pack(sequences: datasets.Dataset, length: int = 2048) -> datasets.Dataset:
    """Join whole sequences into rows, so that little of a batch is padding.

    Args:
        sequences: From `build_sequences`, or any dataset with `input_ids` and `labels`.
        length: The most ids in a row.

    Returns:
        The columns `input_ids`, `labels` and `position_ids`, which start again from 0 with each
        sequence. Batch the rows with `PackedCollator`, and shuffle them.

    Raises:
        InputError: A sequence is longer than a row.

    Example:
        >>> rows = pack(build_sequences(dataset, vocabulary, max_length=1024), 1024)
    """
    return sequences.with_format(None).map(
        _packed,
        batched=True,
        fn_kwargs={"length": length},
        remove_columns=sequences.column_names,
        features=datasets.Features(dict.fromkeys(PADDING, IDS)),
    )


class PackedCollator:
    """Batches the rows of `pack` so that a model keeps their sequences apart.

    `transformers` does that only for a batch with positions, no attention mask and no cache, and
    not for every architecture. So the model is tried once on a few ids.

    Args:
        model: The causal language model that will take the batches, on its device.

    Raises:
        InputError: In this model one packed sequence would see another.

    Example:
        >>> loader = DataLoader(rows, batch_size=4, shuffle=True, collate_fn=PackedCollator(model))
        >>> model(**next(iter(loader))).loss.backward()
    """

    def __init__(self, model: PreTrainedModel) -> None:
        # FlashAttention finds the sequences only in a batch of one row.
        self._one_row = "flash" in model.config._attn_implementation
        if self._leaks(model):
            raise InputError(
                f"{type(model).__name__} would let one packed sequence see another; train it on "
                "the unpacked sequences, with transformers.DataCollatorForSeq2Seq"
            )

    def __call__(self, rows: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        """`input_ids`, `labels` and `position_ids` as [batch, steps], and `use_cache=False`."""
        batch = {}
        for name, padding in PADDING.items():
            parts = [torch.as_tensor(row[name], dtype=torch.long) for row in rows]
            parts = [torch.cat(parts)] if self._one_row else parts
            batch[name] = pad_sequence(parts, batch_first=True, padding_value=padding)
        return {**batch, "use_cache": False}

    def _leaks(self, model: PreTrainedModel) -> bool:
        """Whether a row's last logits have a gradient at the sequence before theirs."""
        ids = [1, 2, 3, 4, 5, 6]
        batch = self([{"input_ids": ids, "labels": ids, "position_ids": [0, 1, 2] * 2}] * 2)
        inputs = {name: batch[name].to(model.device) for name in ("input_ids", "position_ids")}
        embedded: list[Tensor] = []

        def watch(_module: object, _inputs: object, output: Tensor) -> Tensor:
            embedded.append(output.detach().requires_grad_())
            return embedded[-1].clone()

        modes = {module: module.training for module in model.modules()}
        try:
            with torch.enable_grad(), model.get_input_embeddings().register_forward_hook(watch):
                logits = model.eval()(**inputs, use_cache=False).logits
                (gradient,) = torch.autograd.grad(logits[0, 3:6, :8].sum(), embedded[0])
        finally:
            for module, training in modes.items():
                module.training = training
        return bool(gradient[0, :3].any())
