import pytest
import tiny_models
import torch
import transformers
from support import RATE, cli, curves, refused

from dtm_zoo import load
from dtm_zoo.nn.stft import STFT
from dtm_zoo.training.teacher import TeacherConfig, TeacherLoss

QUICK = ["train.batch_size=2", "train.crop_seconds=0.5", "train.compile=false", "train.steps=2"]
QUICK += ["train.valid_utterances=1", "train.log_every=1", "train.precision=float32"]
QUICK += ["train.init_from=vfr-ple-small", "optimizer.warmup_steps=0"]
PHASE = "vfr-ple-small+decoder"


def test_the_phase_changes_the_decoder_and_no_token(tmp_path, job, librispeech, codec, speech):
    cli(*job(tmp_path, *QUICK, "loss.teacher=4", recipe=PHASE))
    cli("export", tmp_path, tmp_path / "model", "--dev", librispeech / "dev")
    tuned, tokens = load(tmp_path / "model"), codec.encode(speech, RATE)
    assert tuned.encode(speech, RATE) == tokens
    assert not torch.equal(tuned.decode(tokens), codec.decode(tokens))
    assert "a Whisper judge flatters" in (tmp_path / "model" / "README.md").read_text()
    assert (tuned.history[-1]["teacher"], tuned.history[-1]["init_from"]) == (True, "vfr-ple-small")
    assert "license: cc-by-4.0" in (tmp_path / "model" / "README.md").read_text()


def test_synthesis_lets_the_losses_hear_the_phase(tmp_path, job):
    def first_loss(synthesize, iterations):
        settings = [f"train.synthesize={synthesize}", f"model.phase_iterations={iterations}"]
        expdir = tmp_path / f"{synthesize}-{iterations}"
        settings += ["train.init_from=null", "train.steps=1"]
        cli(*job(expdir, *QUICK, *settings, recipe="vfr-ple-small"))
        return curves(expdir)["train/compressed"][0]

    assert first_loss("false", 0) == first_loss("false", 32)
    assert len({first_loss("false", 0), first_loss("true", 0), first_loss("true", 32)}) == 3


@pytest.mark.parametrize("precision", [torch.float32, torch.bfloat16])
def test_the_teacher_ranks_damage_and_ignores_the_level(codec, speech, precision):
    stft = STFT(512, 160)
    teacher = TeacherLoss(TeacherConfig(), stft.bins, stft.hop, RATE, precision)

    def teacher_loss(made, target):
        made, target = (stft.power(torch.as_tensor(wave)[None]) for wave in (made, target))
        return teacher(made, target).item()

    rebuilt = codec.decode(codec.encode(speech, RATE))
    coded = teacher_loss(rebuilt, speech)
    assert teacher_loss(speech, speech) < 1e-3
    assert 0.1 < coded < 0.6 * teacher_loss(speech[::-1].copy(), speech)
    assert teacher_loss(rebuilt / 30, speech / 30) == pytest.approx(coded, rel=0.01)
    assert teacher_loss(speech, speech * 0) < float("inf")


@pytest.mark.parametrize(("n_fft", "hop"), [(512, 160), (320, 80)])
def test_the_teacher_hears_what_whisper_hears(speech, n_fft, hop):
    stft, heard = STFT(n_fft, hop), []
    teacher = TeacherLoss(TeacherConfig(), stft.bins, hop, RATE, torch.float32)
    teacher.encoder.conv1.register_forward_pre_hook(lambda _, mel: heard.append(mel[0][0]))
    power = stft.power(torch.from_numpy(speech)[None])
    teacher(power, power)
    extracted = transformers.WhisperFeatureExtractor()(speech, sampling_rate=RATE)
    theirs = torch.as_tensor(extracted.input_features[0])[:, : round(len(speech) / 160)]
    assert heard[1].shape == theirs.shape
    error = heard[1] - theirs
    assert error.mean().abs() < 0.25  # The level is ours to set: 0.25 is 10 dB.
    assert error.std() < 0.25 * theirs.std()


def test_a_teacher_that_cannot_serve_is_refused(tmp_path, job):
    for setting, message in [
        ("teacher.layers=5", "openai/whisper-tiny has 4"),
        ("train.crop_seconds=31", "30 or less"),
        (f"teacher.model={tiny_models.wav2vec(tmp_path / 'other', 'hubert')}", "Whisper"),
    ]:
        assert message in refused(*job(tmp_path, *QUICK, "loss.teacher=4", setting, recipe=PHASE))
