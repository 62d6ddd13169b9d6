"""An encoder by name."""

from pathlib import Path

from dtm_zoo.core import hub
from dtm_zoo.core.errors import InputError, needs_extra
from dtm_zoo.nn.kernels import quicken
from dtm_zoo.pretrained.encoders.base import Encoder
from dtm_zoo.pretrained.loading import load_model, loading

WAV2VEC_TYPES = ("wav2vec2", "hubert", "wavlm")


def load_encoder(name: str, device: str = "cpu", dtype: str = "float32") -> Encoder:
    """Whisper, wav2vec 2.0, HuBERT, WavLM, Mimi or SenseVoice, by Hub id or folder."""
    if "sensevoice" in name.lower() or (Path(name) / "am.mvn").is_file():
        try:
            with loading(name):
                from dtm_zoo.pretrained.encoders.sensevoice import FILES, SenseVoice

                folder = Path(name) if Path(name).is_dir() else hub.download(name, "model", FILES)
                return SenseVoice(folder, device)
        except ModuleNotFoundError:
            raise InputError(needs_extra(name, "funasr", "sensevoice")) from None

    import transformers

    from dtm_zoo.pretrained.backbones.mimi import PINNED
    from dtm_zoo.pretrained.encoders import families

    with loading(name):
        kind = transformers.AutoConfig.from_pretrained(name, revision=PINNED.get(name)).model_type
        if kind not in ("whisper", "mimi", *WAV2VEC_TYPES):
            raise InputError(f"{name}: the time grid of a '{kind}' model is not known")
        if kind == "mimi":
            return families.MimiLatents(families.Mimi.load(name).to(device))
        model = quicken(load_model(transformers.AutoModel, name, dtype=dtype)).to(device)
        extractor = transformers.AutoFeatureExtractor.from_pretrained(name)
    return (families.Whisper if kind == "whisper" else families.Wav2Vec)(model, extractor)
