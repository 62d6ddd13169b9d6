"""The judges: each hears 16 kHz audio, and is named beside its numbers."""

from dtm_zoo.evaluation.judges.base import Judge, JudgeOptions
from dtm_zoo.evaluation.judges.registry import DEFAULT_JUDGES, load_judges, register_judge
from dtm_zoo.evaluation.verdicts import Verdict, mean_of

__all__ = [
    "DEFAULT_JUDGES",
    "Judge",
    "JudgeOptions",
    "Verdict",
    "load_judges",
    "mean_of",
    "register_judge",
]
