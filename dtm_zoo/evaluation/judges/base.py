"""What a judge is, and the options that all judges share."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from dtm_zoo.audio import Wave
from dtm_zoo.core.files import public_name
from dtm_zoo.evaluation.verdicts import Verdict
from dtm_zoo.nn.kernels import quicken
from dtm_zoo.pretrained.loading import load_model

SHORTEST_SECONDS = 0.5


@dataclass(frozen=True)
class Judge:
    """One way of scoring a reconstruction.

    Args:
        name: Printed beside its numbers.
        measures: The names of the numbers that it gives.
        score: Takes the original and the reconstruction, float arrays of one length at 16 kHz
            and of at most 40 s, and returns a `Verdict`.
        in_worker: Whether `score` runs in a worker process, where a crash costs one verdict.
        identity: Whatever else decides its verdicts. Stored ones are reused only while the name
            and the identity stay the same.
        count_errors: For a recogniser, whose verdicts hold only what it `heard`: compares the
            transcript with that.

    Example:
        >>> Judge("peak level", ("peak",), lambda original, wave: mean_of("peak", wave.max()))
    """

    name: str
    measures: tuple[str, ...]
    score: Callable[[Wave, Wave], Verdict]
    in_worker: bool = False
    identity: str = ""
    count_errors: Callable[[str, str], dict[str, tuple[float, float]] | None] | None = None


@dataclass(frozen=True)
class JudgeOptions:
    """The device and precision of the judges' networks, and the language of the speech."""

    device: str = "cpu"
    dtype: str = "float32"
    language: str = "en"

    @property
    def language_code(self) -> str:
        """The language as a code: de, for de, DE, de-DE or German."""
        from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

        language = re.split("[-_]", self.language.strip().lower())[0]
        return TO_LANGUAGE_CODE.get(language, language)

    def label(self, model: str) -> str:
        """A model's name for reports, with its precision unless that is float32."""
        name = public_name(model)
        return name if self.dtype == "float32" else f"{name} in {self.dtype}"

    def load(self, kind: Any, model: str) -> Any:
        """A `transformers` model of the class `kind`, on the device and in the precision."""
        return quicken(load_model(kind, model, dtype=self.dtype)).to(self.device)
