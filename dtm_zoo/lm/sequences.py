"""Prompts and training sequences for transcription, synthesis and continuation.

    asr            <asr> <start> speech <end> | text <eos>
    tts            <tts> text <start> | speech <end> <eos>
    continuation   <continuation> <start> | speech <end> <eos>

The prompt stands left of the bar, and only what stands right of it is learned.
"""

import logging
from collections.abc import Iterator, Sequence
from typing import Any

import datasets
import numpy as np

from dtm_zoo.core.errors import InputError
from dtm_zoo.corpus.token_datasets import token_model, token_space
from dtm_zoo.lm.tokenizer import TASKS, SpeechVocabulary
from dtm_zoo.tokens.sequence import Tokens
from dtm_zoo.tokens.vocabulary import IGNORED_LABEL

IDS = datasets.List(datasets.Value("int32"))
NAME = datasets.Value("string")
COLUMNS = datasets.Features({"id": NAME, "task": NAME, "input_ids": IDS, "labels": IDS})
log = logging.getLogger(__name__)


def _text_ids(vocabulary: SpeechVocabulary, text: str) -> list[int]:
    """Text that looks like a marker stays text."""
    return vocabulary.tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True)


def _check_task(task: str) -> None:
    if task not in TASKS:
        raise InputError(f"task is '{task}'; it must be one of {', '.join(TASKS)}")


def _prompt(vocabulary: SpeechVocabulary, task: str, text: str, speech: list[int]) -> list[int]:
    tokenizer = vocabulary.tokenizer
    bos = [one for one in tokenizer.encode("")[:1] if one == tokenizer.bos_token_id]
    words = _text_ids(vocabulary, text) if task == "tts" else []
    end = [vocabulary.end_id] if task == "asr" else []
    return [*bos, vocabulary.task_ids[task], *words, vocabulary.start_id, *speech, *end]


def build_prompt(
    vocabulary: SpeechVocabulary, task: str, *, text: str = "", tokens: Tokens | None = None
) -> list[int]:
    """Write the ids that ask a trained model to do a task.

    Args:
        vocabulary: From `extend_tokenizer`.
        task: `asr`, `tts` or `continuation`.
        text: What to say, for `tts`.
        tokens: The speech to transcribe or to continue. For `tts` it is optional: the start of
            `text`, spoken in the voice to go on with.

    Raises:
        InputError: The task is unknown, or lacks its text or its tokens.

    Example:
        >>> model.generate(torch.tensor([build_prompt(vocabulary, "tts", text="Hello.")]))
    """
    _check_task(task)
    if bool(text.strip()) != (task == "tts"):
        raise InputError(f"a prompt for {task} {'needs' if task == 'tts' else 'takes no'} text")
    if task == "asr" and not tokens:
        raise InputError("a prompt for asr needs tokens")
    speech = vocabulary.to_ids(tokens, exact_length=False) if tokens else []
    return _prompt(vocabulary, task, text.strip(), speech)


def _cut(vocabulary: SpeechVocabulary, ids: list[int], room: int) -> Iterator[list[int]]:
    """Pieces of at most `room` ids, cut between tokens. The last two stay with their token."""
    ends = np.flatnonzero(vocabulary.owed[vocabulary.group_of(np.array(ids))] == 0) + 1
    ends = np.append(ends[:-3], len(ids))
    start = 0
    while start < len(ids):
        stop = int(ends[ends <= start + room].max(initial=0))
        if stop <= start:
            raise InputError("max_length is too small for a prompt and one token")
        yield ids[start:stop]
        start = stop


def _pairs(
    vocabulary: SpeechVocabulary, task: str, text: str, speech: list[int], max_length: int
) -> list[tuple[list[int], list[int]]]:
    """The prompts and answers that one utterance gives for one task."""
    eos = vocabulary.tokenizer.eos_token_id
    if task == "asr":
        prompt, answer = _prompt(vocabulary, task, "", speech), [*_text_ids(vocabulary, text), eos]
    else:
        prompt, answer = _prompt(vocabulary, task, text, []), [*speech, vocabulary.end_id, eos]
    if task == "continuation":
        return [(prompt, piece) for piece in _cut(vocabulary, answer, max_length - len(prompt))]
    return [(prompt, answer)] if text and len(prompt) + len(answer) <= max_length else []


def _sequences(
    batch: dict[str, list[Any]], vocabulary: SpeechVocabulary, tasks: list[str], max_length: int
) -> dict[str, list[Any]]:
    rows = []
    for index, name in enumerate(batch["id"]):
        columns = (batch[column][index] for column in ("codes", "durations", "num_samples"))
        speech = vocabulary.to_ids(Tokens(*columns, space=vocabulary.space), exact_length=False)
        text = (batch["text"][index] or "").strip()
        for task in tasks:
            for prompt, answer in _pairs(vocabulary, task, text, speech, max_length):
                rows.append((name, task, prompt + answer, [IGNORED_LABEL] * len(prompt) + answer))
    return {column: [row[index] for row in rows] for index, column in enumerate(COLUMNS)}


def build_sequences(
    dataset: datasets.Dataset,
    vocabulary: SpeechVocabulary,
    tasks: str | Sequence[str] = TASKS,
    *,
    max_length: int = 2048,
) -> datasets.Dataset:
    """Turn a token dataset into training sequences, one for each utterance and task.

    For continuation, a long utterance is cut between tokens into several sequences. For the other
    tasks it is left out, as is one without a transcript, and a warning counts them.

    Args:
        dataset: From `load_tokens`.
        vocabulary: From `extend_tokenizer`.
        tasks: Any of `asr`, `tts` and `continuation`.
        max_length: The most ids in a sequence.

    Returns:
        The columns `id`, `task`, `input_ids` and `labels`. A prompt's labels are -100.

    Raises:
        InputError: Another codec made the dataset, or a task would have no sequence.

    Example:
        >>> sequences = build_sequences(load_tokens("tokens"), vocabulary, ["asr", "tts"])
    """
    names = [*dict.fromkeys([tasks] if isinstance(tasks, str) else tasks)]
    for task in names:
        _check_task(task)
    if (space := token_space(dataset)) != vocabulary.space:
        raise InputError(
            f"the dataset was made by {token_model(dataset)} (token space {space.fingerprint}), "
            f"but the vocabulary is for {vocabulary.space.fingerprint}"
        )
    if not len(dataset) or not names:
        raise InputError("sequences need at least one utterance and one task")
    sequences = dataset.with_format(None).map(
        _sequences,
        batched=True,
        fn_kwargs={"vocabulary": vocabulary, "tasks": names, "max_length": max_length},
        remove_columns=dataset.column_names,
        features=COLUMNS,
    )
    made = sequences.data["task"].to_numpy()
    for task in names:
        missing = len(dataset) - np.count_nonzero(made == task)
        cause = f"utterances have no transcript or need more than max_length={max_length} ids"
        if missing == len(dataset):
            raise InputError(f"no sequence for {task}: all {missing} {cause}")
        if missing > 0:
            log.warning("left out of %s: %d of %d %s", task, missing, len(dataset), cause)
    return sequences
