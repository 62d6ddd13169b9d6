"""Judges of how close a reconstruction is to its original."""

import warnings

import pystoi
import torch

from dtm_zoo.audio import Wave
from dtm_zoo.evaluation.judges.base import Judge, JudgeOptions
from dtm_zoo.evaluation.verdicts import RATE, Verdict, mean_of, score_pesq
from dtm_zoo.nn.mel import MultiScaleMel


def pesq(options: JudgeOptions) -> Judge:
    return Judge("wide-band PESQ", ("PESQ",), score_pesq, in_worker=True)


def score_stoi(reference: Wave, wave: Wave) -> Verdict:
    """pystoi only warns of too little speech, and returns 1e-5."""
    if not reference.any():
        return {"unscored": "no speech in the original"}
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        try:
            return mean_of("STOI", pystoi.stoi(reference, wave, RATE))
        except (RuntimeWarning, ValueError):
            return {"unscored": "too short"}


def stoi(options: JudgeOptions) -> Judge:
    return Judge("pystoi", ("STOI",), score_stoi)


def mel(options: JudgeOptions) -> Judge:
    distance = MultiScaleMel(RATE)

    def score(reference: Wave, wave: Wave) -> Verdict:
        return mean_of("mel distance", distance(torch.tensor(wave), torch.tensor(reference)).item())

    return Judge("multi-scale log-mel L1", ("mel distance",), score)
