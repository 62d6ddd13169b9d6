"""What the readability recogniser reads: transcribed speech, as tokens or as a spectrogram."""

import itertools
import json
import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torchaudio.transforms import MelSpectrogram
from tqdm import tqdm

from dtm_zoo.audio import Clip
from dtm_zoo.codecs.base import Codec
from dtm_zoo.core.errors import InputError
from dtm_zoo.core.files import digest
from dtm_zoo.corpus import Utterance
from dtm_zoo.corpus.sampling import take
from dtm_zoo.corpus.spelling import spelled
from dtm_zoo.evaluation.readability_model import INPUT_RATE
from dtm_zoo.tokens.sequence import Tokens

RATE, MEL_BANDS = 16_000, 40
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Example:
    """One utterance: from audio it has `mel` and `audio_hash`, and from a dataset `tokens`."""

    utterance: Utterance
    seconds: float
    mel: Tensor | None = None
    audio_hash: str | None = None
    tokens: Tokens | None = None


def _transcribed(utterances: Iterable[Utterance], name: str) -> list[Utterance]:
    """The utterances that have words, and the bad rows, which are reported when they are read."""
    listed = list(utterances)
    if not any(spelled(one.text or "") for one in listed):
        raise InputError(f"the {name} set has no transcripts")
    kept = [one for one in listed if spelled(one.text or "") or _is_bad(one)]
    if untranscribed := len(listed) - len(kept):
        log.warning("left out %d %s utterance(s) without a transcript", untranscribed, name)
    return kept


def _is_bad(utterance: Utterance) -> bool:
    return isinstance(utterance.audio, InputError)


def _speakers(utterances: Iterable[Utterance]) -> Iterator[str]:
    for one in itertools.filterfalse(_is_bad, utterances):
        if one.speaker is None:
            raise InputError(
                f"'{one.id}' has no speaker, so the test speakers cannot be shown to be unseen; "
                "add a 'speaker' column"
            )
        yield one.speaker


def choose_utterances(
    train: Iterable[Utterance], test: Iterable[Utterance], limit: int
) -> tuple[list[Utterance], list[Utterance]]:
    """Up to `limit` transcribed training utterances, and every transcribed test one.

    A recogniser that had heard a test speaker would reward tokens for keeping the voice, so sets
    that share a speaker are refused.
    """
    learned, scored = _transcribed(train, "training"), _transcribed(test, "test")
    if shared := set(_speakers(learned)) & set(_speakers(scored)):
        raise InputError(
            f"{len(shared)} speaker(s), such as '{min(shared)}', are in both sets; "
            "the test speakers must be unseen"
        )
    return take(learned, limit), scored


def dataset_examples(train: Any, test: Any, limit: int) -> tuple[list[Example], list[Example]]:
    """The rows of two datasets from `load_tokens` that `choose_utterances` takes."""
    from dtm_zoo.corpus.token_datasets import iter_tokens

    def listed(dataset: Any) -> list[Utterance]:
        rows = dataset.select_columns(["id", "text", "speaker"]).to_list()
        return [Utterance(row["id"], Clip(b""), row["text"], row["speaker"]) for row in rows]

    def examples(dataset: Any, utterances: list[Utterance]) -> list[Example]:
        places = {name: index for index, name in enumerate(dataset["id"])}
        clips = iter_tokens(dataset.select([places[one.id] for one in utterances]))
        pairs = zip(utterances, clips, strict=True)
        return [Example(one, tokens.seconds, tokens=tokens) for one, tokens in pairs]

    learned, scored = choose_utterances(listed(train), listed(test), limit)
    return examples(train, learned), examples(test, scored)


def read_examples(utterances: Sequence[Utterance]) -> list[Example]:
    """Decode the audio once, for the spectrogram and the cache's key. Bad files are skipped."""
    spectrogram = MelSpectrogram(RATE, 400, hop_length=RATE // INPUT_RATE, n_mels=MEL_BANDS)
    examples = []
    for utterance in tqdm(utterances, "reading", unit=" files", disable=None):
        try:
            wave = utterance.read(RATE)
        except InputError as error:
            log.warning("skipped %s", error)
            continue
        padded = torch.nn.functional.pad(torch.tensor(wave), (0, max(0, 400 - len(wave))))
        mel = (spectrogram(padded).T + 1e-6).log().half().contiguous()
        examples.append(Example(utterance, len(wave) / RATE, mel, digest(wave.tobytes())))
    if not examples:
        raise InputError(
            f"none of {len(utterances)} files, such as '{utterances[0].id}', is readable"
        )
    return examples


def cached_tokens(
    codec: Codec, options: dict[str, Any], examples: Sequence[Example], cache: Path
) -> list[Tokens]:
    """Each example's tokens. Files are named by the audio's content, so none goes stale."""
    settings = json.dumps(codec.settings | options, sort_keys=True, default=str)
    folder, found = cache / digest(codec.space.model_dump_json(), settings), []
    for example in tqdm(examples, "tokenizing", unit=" files", disable=None):
        path, tokens = folder / f"{example.audio_hash}.dtm", example.tokens
        if tokens is None and path.is_file():
            with suppress(InputError):  # A damaged file is made again.
                tokens = Tokens.load(path)
        if tokens is None:
            tokens = codec.encode(example.utterance.clip(), **options)
            tokens.save(path)
        found.append(tokens)
    return found


@torch.no_grad()
def token_features(codec: Codec, tokens: Tokens) -> Tensor:
    """[frames at 100 Hz, dim]: each token's codebook vector, for as long as the token lasts."""
    middles = (torch.arange(max(1, round(tokens.seconds * INPUT_RATE))) + 0.5) / INPUT_RATE
    starts = tokens.starts / tokens.space.frame_rate
    return codec.embed(tokens)[torch.searchsorted(starts, middles, right=True) - 1]
