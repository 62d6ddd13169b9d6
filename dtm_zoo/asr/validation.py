"""The transcriber's scores on held-out rows while it trains."""

from collections.abc import Iterator, Sequence

import datasets
import numpy as np

from dtm_zoo.asr.config import AsrConfig
from dtm_zoo.asr.model import Transcriber
from dtm_zoo.asr.scoring import text_losses
from dtm_zoo.core.errors import InputError
from dtm_zoo.core.files import digest
from dtm_zoo.corpus.token_datasets import iter_tokens
from dtm_zoo.report.error_rates import ErrorCounter


def _recordings(dataset: datasets.Dataset) -> Iterator[str]:
    """Equal tokens mean the same recording, whatever its id."""
    return (digest(tokens.to_bytes()) for tokens in iter_tokens(dataset))


def _unheard(dataset: datasets.Dataset, training: datasets.Dataset) -> list[int]:
    """The rows of `dataset` that are not in `training`."""
    texts = set(dataset["text"])
    suspects = [index for index, text in enumerate(training["text"][:]) if text and text in texts]
    heard = set(_recordings(training.select(suspects)))
    return [index for index, key in enumerate(_recordings(dataset)) if key not in heard]


class Validation:
    """Rows spread evenly over `dataset`, none of them a recording of `training`."""

    def __init__(
        self, dataset: datasets.Dataset, training: datasets.Dataset, config: AsrConfig
    ) -> None:
        self.count, self.batch_size = ErrorCounter(config.language), config.batch_size
        texts = list(dataset["text"])
        rows = [row for row in _unheard(dataset, training) if self.count(texts[row] or "", "")]
        if not rows:
            raise InputError("--valid: every row is in the training set, or has no transcript")
        chosen = dataset.select(rows[:: -(-len(rows) // config.valid_utterances)])
        self.clips, self.texts = list(iter_tokens(chosen)), list(chosen["text"])

    def _rates(self, heard: Sequence[str], prefix: str) -> dict[str, float]:
        counts = [found for found in map(self.count, self.texts, heard) if found]
        sums = {name: np.sum([found[name] for found in counts], 0) for name in ("WER", "CER")}
        return {prefix + name: float(errors / length) for name, (errors, length) in sums.items()}

    def scores(self, model: Transcriber, draft_only: bool) -> dict[str, float]:
        found = {}
        model.eval()
        if not draft_only:
            loss, pieces = text_losses(model, self.clips, self.texts, self.batch_size).sum(0)
            found = {"loss": loss / pieces} | self._rates(model.transcribe(self.clips), "")
        if speller := model.speller:
            found |= self._rates([speller.spell([clip])[0] for clip in self.clips], "draft_")
        model.train()
        return found
