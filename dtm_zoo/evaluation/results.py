"""What scoring finds out about each system."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from dtm_zoo.codecs.usage import CodebookUsage
from dtm_zoo.corpus import Utterance
from dtm_zoo.evaluation.judges import Judge
from dtm_zoo.evaluation.verdicts import Verdict
from dtm_zoo.tokens.sequence import Tokens
from dtm_zoo.tokens.vocabulary import Vocabulary

TOKENS, STABILITY = "the tokens", "the tokens' stability"
"""These stand for a judge in the measures that are only counted."""
TOKEN_MEASURES = ("total bps", "content bps", "timing bps", "tokens/s", "ids/s")


@dataclass
class SystemResults:
    """One system's results. `verdicts` and `paths` go by the utterance's place in the list."""

    verdicts: dict[tuple[int, str], Verdict] = field(default_factory=dict)
    paths: dict[int, Path] = field(default_factory=dict)
    spans: Counter[int] = field(default_factory=Counter)
    usage: CodebookUsage | None = None

    def add_tokens(self, index: int, tokens: Tokens) -> None:
        rates = tokens.bitrate, tokens.content_bitrate, tokens.timing_bitrate, tokens.token_rate
        ids = Vocabulary(tokens.space, layout="fused").to_ids(tokens)
        totals = [*(rate * tokens.seconds for rate in rates), len(ids)]
        counts = {n: (x, tokens.seconds) for n, x in zip(TOKEN_MEASURES, totals, strict=True)}
        self.verdicts[index, TOKENS] = {"counts": counts}
        self.spans.update(tokens.durations.tolist())
        self.usage = self.usage or CodebookUsage(tokens.space.codebook_size)
        self.usage.add(tokens.codes)

    def counts(self, judge: str, measure: str) -> dict[int, tuple[float, float]]:
        """The numerator and denominator of each utterance that has this measure."""
        return {
            index: counts
            for (index, name), verdict in sorted(self.verdicts.items())
            if name == judge and (counts := verdict.get("counts", {}).get(measure)) and counts[1]
        }


@dataclass
class Results:
    utterances: Sequence[Utterance]
    judges: Sequence[Judge]
    systems: dict[str, SystemResults]
    failures: list[str] = field(default_factory=list)
    """Files that could not be read or matched, or on which a judge failed."""
