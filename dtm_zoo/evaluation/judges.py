"""The judges. Each hears 16 kHz audio, and is named beside its numbers."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor
from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

from dtm_zoo.audio import Wave
from dtm_zoo.core.errors import InputError, needs_extra
from dtm_zoo.core.files import public_name
from dtm_zoo.evaluation.verdicts import RATE, Verdict, mean_of, score_pesq, score_stoi, windows
from dtm_zoo.nn.mel import MultiScaleMel
from dtm_zoo.pretrained.loading import load_model, loading
from dtm_zoo.report.error_rates import ErrorCounter

DEFAULT_MODELS = {
    "asr": "facebook/hubert-large-ls960-ft",
    "wavlm": "microsoft/wavlm-base-plus-sv",
    "ecapa": "speechbrain/spkrec-ecapa-voxceleb",
}
DEFAULT_JUDGES = ("pesq", "stoi", "mel", "asr", "wavlm")
SHORTEST_SECONDS, CTC_SECONDS, WINDOW_SECONDS = 0.5, 60, 30


@dataclass(frozen=True)
class Judge:
    name: str
    measures: tuple[str, ...]
    score: Callable[..., Verdict]
    """Takes the original and the reconstruction, and the transcript if it `reads_text`."""
    reads_text: bool = False
    in_worker: bool = False
    identity: str = ""
    """What else decides its verdicts, so that none is reused for another judge of that name."""


@dataclass(frozen=True)
class Bench:
    """Where and how the judges that are networks run."""

    device: str = "cpu"
    dtype: str = "float32"
    language: str = "en"

    @property
    def language_code(self) -> str:
        """de, for de, DE, de-DE or German."""
        language = re.split("[-_]", self.language.strip().lower())[0]
        return TO_LANGUAGE_CODE.get(language, language)

    def identity(self, model: str) -> str:
        files = sorted(path for path in Path(model).resolve().glob("*") if path.is_file())
        return ascii([self.language_code, *((str(f), f.stat().st_mtime_ns) for f in files)])

    def label(self, model: str) -> str:
        name = public_name(model)
        return name if self.dtype == "float32" else f"{name} in {self.dtype}"

    def model(self, kind: Any, name: str) -> Any:
        return load_model(kind, name, dtype=self.dtype).to(self.device)


def _mel() -> Judge:
    mel = MultiScaleMel(RATE)

    def score(reference: Wave, wave: Wave) -> Verdict:
        return mean_of("mel distance", mel(torch.tensor(wave), torch.tensor(reference)).item())

    return Judge("multi-scale log-mel L1", ("mel distance",), score)


def _recognizer(name: str, bench: Bench) -> Judge:
    with loading(name):
        whisper = transformers.AutoConfig.from_pretrained(name).model_type == "whisper"
        processor = transformers.AutoProcessor.from_pretrained(name)
    kind = transformers.AutoModelForSpeechSeq2Seq if whisper else transformers.AutoModelForCTC
    language = bench.language_code
    model, count = bench.model(kind, name), ErrorCounter(language)
    multilingual = whisper and getattr(model.generation_config, "is_multilingual", False)
    if multilingual and f"<|{language}|>" not in model.generation_config.lang_to_id:
        raise InputError(f"{name}: does not know the language '{bench.language}'")
    prompt = {"language": language, "task": "transcribe"} if multilingual else {}

    def transcribe(wave: Wave) -> str:
        wave = np.pad(wave, (0, max(round(SHORTEST_SECONDS * RATE) - len(wave), 0)))
        inputs = processor.feature_extractor(wave, sampling_rate=RATE, return_tensors="pt")
        inputs = inputs.to(model.device, model.dtype)
        if not whisper:
            return processor.batch_decode(model(**inputs).logits.argmax(-1))[0]
        ids = model.generate(**inputs, **prompt, max_new_tokens=min(16 + len(wave) // 1600, 400))
        return processor.batch_decode(ids, skip_special_tokens=True)[0].strip()

    def score(reference: Wave, wave: Wave, text: str | None) -> Verdict:
        if not text:
            return {"unscored": "no transcript"}
        heard = " ".join(map(transcribe, windows(wave, WINDOW_SECONDS if whisper else CTC_SECONDS)))
        counts = count(text, heard)
        return {"counts": counts, "heard": heard} if counts else {"unscored": "no transcript"}

    return Judge(f"{bench.label(name)}, {count.description}", ("WER", "CER"), score, True)


def _similarity(label: str, embed: Callable[[Wave], Tensor]) -> Judge:
    def voice(wave: Wave) -> Tensor:
        parts = [embed(part).flatten().float() for part in windows(wave, WINDOW_SECONDS)]
        return torch.stack(parts).mean(0)

    def score(reference: Wave, wave: Wave) -> Verdict:
        if len(reference) < SHORTEST_SECONDS * RATE:
            return {"unscored": "too short"}
        return mean_of("speaker", torch.cosine_similarity(voice(reference), voice(wave), 0).item())

    return Judge(label, ("speaker",), score)


def _wavlm(name: str, bench: Bench) -> Judge:
    with loading(name):
        extractor = transformers.AutoFeatureExtractor.from_pretrained(name)
    model = bench.model(transformers.AutoModelForAudioXVector, name)

    def embed(wave: Wave) -> Tensor:
        values = extractor(wave, sampling_rate=RATE, return_tensors="pt").input_values
        return model(values.to(model.device, model.dtype)).embeddings

    return _similarity(bench.label(name), embed)


def _ecapa(name: str, bench: Bench) -> Judge:
    try:
        from speechbrain.inference.classifiers import EncoderClassifier
    except ModuleNotFoundError as error:
        raise InputError(needs_extra("it", error.name, "speechbrain")) from None

    with loading(name):
        model = EncoderClassifier.from_hparams(name, run_opts={"device": bench.device})
    return _similarity(public_name(name), lambda wave: model.encode_batch(torch.tensor(wave)))


def squim_judge(model: torch.nn.Module, anchor: Wave) -> Judge:
    """SQUIM rates naturalness against `anchor`: clean speech of some other utterance."""
    device = next(model.parameters()).device

    def score(reference: Wave, wave: Wave) -> Verdict:
        if len(wave) < SHORTEST_SECONDS * RATE:
            return {"unscored": "too short"}
        scores = [
            model(*(torch.tensor(x, device=device)[None] for x in (part, anchor))).item()
            for part in windows(wave, WINDOW_SECONDS)
        ]
        return mean_of("naturalness", float(np.mean(scores)))

    return Judge("torchaudio SQUIM_SUBJECTIVE", ("naturalness",), score)


def _squim(bench: Bench) -> Judge:
    from torchaudio.pipelines import SQUIM_SUBJECTIVE

    from dtm_zoo.audio import read_audio
    from dtm_zoo.core.files import SAMPLE

    with loading("SQUIM_SUBJECTIVE"):
        model = SQUIM_SUBJECTIVE.get_model().to(bench.device)
    return squim_judge(model, read_audio(SAMPLE, RATE))


def load_judges(specs: list[str], bench: Bench) -> tuple[list[Judge], dict[str, str]]:
    """The judges that load, from `kind` or `kind:model`, and why each other one does not."""
    makers: dict[str, Callable[[str], Judge]] = {
        "pesq": lambda _: Judge("wide-band PESQ", ("PESQ",), score_pesq, in_worker=True),
        "stoi": lambda _: Judge("pystoi", ("STOI",), score_stoi, in_worker=True),
        "mel": lambda _: _mel(),
        "asr": lambda name: _recognizer(name, bench),
        "wavlm": lambda name: _wavlm(name, bench),
        "ecapa": lambda name: _ecapa(name, bench),
        "squim": lambda _: _squim(bench),
    }
    parsed = {spec: spec.partition(":")[::2] for spec in specs}
    for spec, (kind, name) in parsed.items():
        if kind.lower() not in makers or (name and kind.lower() not in DEFAULT_MODELS):
            forms = (f"{kind}[:MODEL]" if kind in DEFAULT_MODELS else kind for kind in makers)
            raise InputError(f"{spec}: no such judge; there are {', '.join(forms)}")
    judges, absent, namesakes = [], {}, Counter[str]()
    for spec, (kind, name) in parsed.items():
        model = name or DEFAULT_MODELS.get(kind.lower(), "")
        try:
            judge = makers[kind.lower()](model)
        except InputError as error:
            absent[spec] = str(error)
            continue
        label, comma, method = judge.name.partition(",")
        namesakes[label] += 1
        label += f" #{namesakes[label]}" if namesakes[label] > 1 else ""
        identity = bench.identity(model) if model else ""
        judges.append(replace(judge, name=label + comma + method, identity=identity))
    return judges, absent
