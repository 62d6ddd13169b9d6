"""The judges: each hears 16 kHz audio, and is named beside its numbers."""

from dtm_zoo.evaluation.judges.base import Judge, JudgeOptions
from dtm_zoo.evaluation.judges.registry import DEFAULT_JUDGES, load_judges, register_judge

__all__ = ["DEFAULT_JUDGES", "Judge", "JudgeOptions", "load_judges", "register_judge"]
