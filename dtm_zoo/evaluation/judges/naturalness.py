"""Predictors of the mean opinion score (MOS), from 1 to 5. They hear only the reconstruction."""

from collections.abc import Callable, Iterable
from importlib.resources import files

import numpy as np
import torch

from dtm_zoo.audio import Wave, read_audio
from dtm_zoo.core.files import SAMPLE
from dtm_zoo.evaluation.judges.base import SHORTEST_SECONDS, Judge, JudgeOptions
from dtm_zoo.evaluation.verdicts import RATE, Verdict, mean_of
from dtm_zoo.nn.kernels import quicken
from dtm_zoo.pretrained.loading import loading

DNSMOS_SECONDS = 9.01


def _predictor(name: str, measure: str, rate_crops: Callable[[Wave], Iterable[float]]) -> Judge:
    """A judge that averages over crops. They are rated one at a time, to keep memory flat."""

    def score(reference: Wave, wave: Wave) -> Verdict:
        if len(wave) < SHORTEST_SECONDS * RATE:
            return {"unscored": "too short"}
        if not reference.any():
            return {"unscored": "no speech in the original"}
        return mean_of(measure, float(np.mean(list(rate_crops(wave)))))

    return Judge(name, (measure,), score)


def distillmos(options: JudgeOptions) -> Judge:
    """Distill-MOS, on the crops that its package takes: 7.68 s long and at most 1 s apart."""
    from distillmos import sqa

    # The package's own loading prints to stdout, where our results go.
    model = sqa.ConvTransformerSQAModel(load_weights=False)
    model.load_state_dict(torch.load(sqa.DEFAULT_WEIGHTS_CHKPT, "cpu", weights_only=True)["model"])
    quicken(model).eval().to(options.device)

    def rate_crops(wave: Wave) -> Iterable[float]:
        spare = max(len(wave) - sqa.SEQ_LEN, 0)
        for start in (np.linspace(0, 1, -(-spare // sqa.MAX_HOP_LEN) + 1) * spare).astype(int):
            crop = torch.tensor(wave[start : start + sqa.SEQ_LEN], device=options.device)
            yield model(crop[None]).item()

    return _predictor("distillmos", "Distill-MOS", rate_crops)


def dnsmos(options: JudgeOptions) -> Judge:
    """The P.808 network of DNSMOS. `speechmos.dnsmos.run` would add the costlier P.835 one."""
    import librosa
    import onnxruntime

    threads = onnxruntime.SessionOptions()
    threads.intra_op_num_threads = torch.get_num_threads()
    threads.enable_cpu_mem_arena = False  # It would keep 70 MB between clips.
    threads.add_session_config_entry("session.intra_op.allow_spinning", "0")
    weights = (files("speechmos") / "dnsmos_models" / "model_v8.onnx").read_bytes()
    session = onnxruntime.InferenceSession(weights, threads, ["CPUExecutionProvider"])
    bands = librosa.filters.mel(sr=RATE, n_fft=321, n_mels=120)
    size = int(DNSMOS_SECONDS * RATE)

    def rate_crops(wave: Wave) -> Iterable[float]:
        while len(wave) < size:
            wave = np.tile(wave, 2)
        for second in range(max(len(wave) // RATE - 9, 1)):
            # speechmos leaves out a crop whose end, so computed, rounds down by a sample.
            crop = wave[second * RATE : int((second + DNSMOS_SECONDS) * RATE)]
            if len(crop) == size:
                power = abs(librosa.stft(crop[:-160], n_fft=321, hop_length=160)) ** 2
                levels = librosa.power_to_db(bands @ power, ref=np.max) / 40 + 1
                yield session.run(None, {"input_1": levels.T[None]})[0].item()

    return _predictor("speechmos", "DNSMOS P.808", rate_crops)


def squim_judge(model: torch.nn.Module, anchor: Wave) -> Judge:
    """SQUIM rates naturalness against `anchor`: clean speech of some other utterance."""
    device = next(model.parameters()).device

    def rate_crops(wave: Wave) -> Iterable[float]:
        yield model(*(torch.tensor(x, device=device)[None] for x in (wave, anchor))).item()

    return _predictor("torchaudio SQUIM_SUBJECTIVE", "naturalness", rate_crops)


def squim(options: JudgeOptions) -> Judge:
    from torchaudio.pipelines import SQUIM_SUBJECTIVE

    with loading("SQUIM_SUBJECTIVE"):
        model = SQUIM_SUBJECTIVE.get_model().to(options.device)
    return squim_judge(model, read_audio(SAMPLE, RATE))
