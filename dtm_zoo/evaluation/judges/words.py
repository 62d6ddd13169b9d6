"""Error rates of a speech recogniser: Whisper, or any CTC model."""

import numpy as np
import transformers

from dtm_zoo.audio import Wave
from dtm_zoo.core.errors import InputError
from dtm_zoo.evaluation.judges.base import SHORTEST_SECONDS, Judge, JudgeOptions
from dtm_zoo.evaluation.verdicts import RATE, Verdict
from dtm_zoo.pretrained.loading import loading

WHISPER_SECONDS = 30


def recognizer(options: JudgeOptions, name: str) -> Judge:
    from dtm_zoo.report.error_rates import ErrorCounter

    with loading(name):
        whisper = transformers.AutoConfig.from_pretrained(name).model_type == "whisper"
        processor = transformers.AutoProcessor.from_pretrained(name)
    kind = transformers.AutoModelForSpeechSeq2Seq if whisper else transformers.AutoModelForCTC
    language = options.language_code
    model, count = options.load(kind, name), ErrorCounter(language)
    multilingual = whisper and getattr(model.generation_config, "is_multilingual", False)
    if multilingual and f"<|{language}|>" not in model.generation_config.lang_to_id:
        raise InputError(f"{name}: does not know the language '{options.language}'")
    prompt = {"language": language, "task": "transcribe"} if multilingual else {}

    def transcribe(wave: Wave) -> str:
        wave = np.pad(wave, (0, max(round(SHORTEST_SECONDS * RATE) - len(wave), 0)))
        inputs = processor.feature_extractor(wave, sampling_rate=RATE, return_tensors="pt")
        inputs = inputs.to(model.device, model.dtype)
        if not whisper:
            return processor.batch_decode(model(**inputs).logits.argmax(-1))[0]
        limit = min(16 + len(wave) // 1600, 400)
        with loading(name):  # Or transformers would warn of Whisper's own config on every clip.
            ids = model.generate(**inputs, **prompt, max_new_tokens=limit)
            return processor.batch_decode(ids, skip_special_tokens=True)[0].strip()

    def score(reference: Wave, wave: Wave) -> Verdict:
        parts = np.array_split(wave, -(-len(wave) // (WHISPER_SECONDS * RATE)) if whisper else 1)
        return {"heard": " ".join(map(transcribe, parts))}

    label = f"{options.label(name)}, {count.description}"
    return Judge(label, ("WER", "CER"), score, identity=f"heard in {language}", count_errors=count)
