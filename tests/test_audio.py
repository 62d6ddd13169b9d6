from http.server import BaseHTTPRequestHandler

import av
import numpy as np
import pytest
import soxr
import torch
from support import RATE, SAMPLES, save_as, save_sphere, serving

from dtm_zoo import Clip, InputError
from dtm_zoo.audio import Resampler, read_audio, resample, write_audio

LOSSLESS = {
    "16.wav": ("pcm_s16le", {}),
    "24.wav": ("pcm_s24le", {}),
    "32.wav": ("pcm_s32le", {}),
    "float.wav": ("pcm_f32le", {}),
    "double.wav": ("pcm_f64le", {}),
    "rf64.wav": ("pcm_s16le", {"options": {"rf64": "always"}}),
    "Café take 1: a.WAV": ("pcm_s16le", {"container": "wav"}),
    "stereo.wav": ("pcm_s16le", {"layout": "stereo"}),
    "surround.flac": ("flac", {"layout": "5.1"}),
    "sixteen.wav": ("pcm_s16le", {"layout": "hexadecagonal"}),
    "plain.flac": ("flac", {}),
    "apple.aiff": ("pcm_s16be", {}),
    "alac.m4a": ("alac", {"options": {"movflags": "faststart"}}),
}
LOSSY = {
    "a.mp3": ("libmp3lame", 44_100, {}),
    "a.opus": ("libopus", 48_000, {}),
    "a.webm": ("libopus", 48_000, {}),
    "a.m4a": ("aac", 48_000, {"options": {"movflags": "faststart"}}),
    "telephone.wav": ("pcm_mulaw", 8_000, {}),
    "eight-bit.wav": ("pcm_u8", 22_050, {}),
    "192k.flac": ("flac", 192_000, {}),
    "odd-rate.wav": ("pcm_s16le", 44_101, {}),
}


def make(folder, name, speech):
    if name == "a.sph":
        return save_sphere(folder / name, speech)
    if name in LOSSLESS:
        return save_as(folder / name, speech, LOSSLESS[name][0], **LOSSLESS[name][1])
    codec, rate, options = LOSSY[name]
    return save_as(folder / name, resample(speech, RATE, rate), codec, rate, **options)


@pytest.mark.parametrize("name", [*LOSSLESS, "a.sph"])
def test_lossless_copies_give_the_same_tokens(tmp_path, codec, speech, name):
    path = make(tmp_path, name, speech)
    assert np.array_equal(read_audio(path, RATE), speech)
    assert codec.encode(path) == codec.encode(speech, RATE)


@pytest.mark.parametrize("name", LOSSY)
def test_other_rates_and_lossy_formats_keep_the_speech_in_place(tmp_path, speech, name):
    wave = read_audio(make(tmp_path, name, speech), RATE)
    assert abs(len(wave) - len(speech)) < 0.01 * RATE
    assert np.corrcoef(wave[:40_000], speech[:40_000])[0, 1] > 0.9


@pytest.mark.parametrize("name", [*LOSSLESS, *LOSSY, "a.sph"])
def test_a_truncated_file_is_never_passed_off_as_whole(tmp_path, speech, name):
    path = make(tmp_path, name, speech)
    data = path.read_bytes()
    for size in {len(data) // 3, len(data) * 9 // 10, 44 + 8192}:
        if size < len(data):
            path.write_bytes(data[:size])
            with pytest.raises(InputError, match=r"truncated|damaged") as caught:
                read_audio(path, RATE)
            assert str(path) in str(caught.value)


@pytest.mark.parametrize("size", [0xFFFFFFFF, 0x7FFFF000, 0])
def test_a_wav_written_to_a_pipe_is_whole(tmp_path, speech, size):
    path = make(tmp_path, "16.wav", speech)
    data = bytearray(path.read_bytes())
    for place in (4, data.index(b"data") + 4):
        data[place : place + 4] = size.to_bytes(4, "little")
    path.write_bytes(data)
    assert np.array_equal(read_audio(path, RATE), speech)


def test_an_mp3_without_a_length_header_is_whole(tmp_path, speech):
    path = save_as(tmp_path / "a.mp3", speech, "libmp3lame", options={"write_xing": "0"})
    assert len(read_audio(path, RATE)) >= len(speech)


def make_film(path, sound):
    with av.open(str(path), "w") as file:
        video = file.add_stream("mpeg4", 5, width=32, height=32)
        packets = []
        if sound is not None:
            audio = file.add_stream("aac", RATE, layout="mono")
            frame = av.AudioFrame.from_ndarray(sound[None], "flt", "mono")
            frame.sample_rate, frame.pts = RATE, 0
            packets = audio.encode(frame) + audio.encode(None)
        for index in range(40):
            picture = av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8), "rgb24")
            picture.pts = index
            packets += video.encode(picture)
        file.mux(packets + video.encode(None))
    return path


@pytest.mark.parametrize("name", ["film.mp4", "film.mkv"])
def test_the_sound_of_a_longer_video(tmp_path, speech, name):
    wave = read_audio(make_film(tmp_path / name, speech), RATE)
    assert abs(len(wave) - len(speech)) < 0.15 * RATE


def test_bad_files_are_named_with_their_cause(tmp_path, speech):
    (tmp_path / "empty.wav").touch()
    (tmp_path / "page.wav").write_text("<html>Not found</html>" * 40)
    header = make(tmp_path, "16.wav", speech).read_bytes()
    (tmp_path / "header.wav").write_bytes(header[: header.index(b"data") + 4] + bytes(4))
    make_film(tmp_path / "mute.mp4", None)
    save_as(tmp_path / "nan.wav", speech * np.nan, "pcm_f32le")
    for name, cause in {
        "empty.wav": "empty",
        "page.wav": "not an audio file",
        "header.wav": "no samples",
        "mute.mp4": "no sound track",
        "nan.wav": "NaN",
        "absent.wav": "No such file",
    }.items():
        with pytest.raises(InputError, match=f"{name}: .*{cause}"):
            read_audio(tmp_path / name, RATE)


def test_a_playlist_opens_no_url(tmp_path):
    requests = []

    class Recorder(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_error(404)

    with serving(Recorder) as url:
        path = tmp_path / "list.m3u8"
        path.write_text(f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{url}/a.ts\n#EXT-X-ENDLIST")
        with pytest.raises(InputError):
            read_audio(path, RATE)
    assert requests == []


@pytest.mark.parametrize("name", ["16.wav", "plain.flac", "alac.m4a", "a.sph", "a.mp3", "a.opus"])
def test_a_segment_is_that_part_of_the_whole(tmp_path, long_speech, name):
    path = make(tmp_path, name, long_speech)
    whole = read_audio(path, RATE)
    for start, end in [(0, 1.5), (1.25, 2), (13.5, 21), (20, None)]:
        part = read_audio(Clip(path, start, end), RATE)
        expected = whole[round(start * RATE) : end and round(end * RATE)]
        assert len(part) == len(expected)
        assert np.abs(part - expected)[200:-200].max() <= (0.003 if name in LOSSY else 0)
    for start, end in [(20, 40), (40, 41), (2, 1), (-1, 1)]:
        with pytest.raises(InputError, match=name):
            read_audio(Clip(path, start, end), RATE)


def test_arrays_and_files_agree_at_another_rate(tmp_path, codec, long_speech):
    wave = resample(long_speech, RATE, 44_100)
    path = save_as(tmp_path / "a.wav", wave, "pcm_f32le", 44_100)
    assert codec.encode(path) == codec.encode(wave, 44_100)


def test_arrays_as_users_hold_them(codec, speech):
    expected, pcm = codec.encode(speech, RATE), np.rint(speech * 32768).astype(np.int16)
    for wave in [
        pcm,
        pcm.astype(np.int32) << 16,
        torch.tensor(pcm),
        speech.astype(np.float64),
        speech[None],
        speech[:, None],
        torch.tensor(speech, requires_grad=True),
    ]:
        assert codec.encode(wave, sample_rate=RATE) == expected
    assert codec.encode(speech, 16e3) == expected


def test_ambiguous_arrays_are_refused(codec, speech):
    for wave, rate, message in [
        (np.stack([speech, speech]), RATE, "1-D array"),
        (speech, None, "sample_rate=16000"),
        (speech, 16, "sample rate is 16"),
        (speech * 32768, RATE, "full scale is 1"),
        (np.arange(1000), RATE, "int64"),
        (np.append(speech, np.nan), RATE, "NaN"),
        (speech[:0], RATE, "no samples"),
        ([0.1, 0.2], RATE, "cannot encode a float"),
    ]:
        with pytest.raises(InputError, match=message):
            codec.encode(wave, rate)


@pytest.mark.parametrize("name", ["a.wav", "a b.FLAC"])
def test_written_audio_reads_back(tmp_path, speech, name):
    write_audio(tmp_path / name, np.array_split(speech, 7), RATE)
    assert np.array_equal(read_audio(tmp_path / name, RATE), speech)
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize("rate", [8_000, RATE, 44_100, 48_000])
def test_any_splitting_resamples_alike(speech, rate):
    pcm, random = np.rint(speech * 32768).astype(np.int16), np.random.default_rng(rate)
    expected = soxr.resample(speech, rate, RATE)
    for cuts in (0, 3, 400):
        resampler = Resampler(rate, RATE)
        blocks = np.split(pcm, np.sort([0, *random.integers(0, len(pcm), cuts)]))
        wave = np.concatenate([*map(resampler.push, blocks), resampler.flush()])
        assert np.array_equal(wave, expected)


def test_a_mono_files_channel_may_be_named_twice(speech):
    assert np.array_equal(
        read_audio(Clip(SAMPLES / "austen-0880.flac", channel=(0, 0)), RATE), speech
    )
