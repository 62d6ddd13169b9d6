"""Files as recorders, editors and downloads leave them.

These need no fixture of conftest.py and no extra, so `make test-newest` runs them too.
"""

import io
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import av
import numpy as np
import pytest
from support import RATE, SAMPLES, run, save_as, save_sphere

from dtm_zoo import Clip, InputError
from dtm_zoo.audio import (
    read_audio,
    read_comment,
    resample,
    stream_pipe,
    write_audio,
    write_pipe,
)

SPEECH = read_audio(SAMPLES / "austen-0870.flac", RATE)
CODECS = {
    "a.wav": "pcm_s16le",
    "adpcm.wav": "adpcm_ima_wav",
    "a.flac": "flac",
    "a.mp3": "libmp3lame",
    "a.aac": "aac",
    "a.m4a": "aac",
    "a.opus": "libopus",
    "a.oga": "flac",
    "a.mka": "flac",
    "a.mpg": "mp2",
    "a.ts": "mp2",
    "a.wv": "wavpack",
}
BARE_MP3 = {"id3v2_version": "0", "write_xing": "0"}


def save(folder, name, wave=SPEECH, **options):
    return save_as(folder / name, wave, CODECS[name], **options)


def save_channels(path, *channels):
    layout = {2: "stereo", 4: "quad"}[len(channels)]
    with av.open(str(path), "w") as file:
        stream = file.add_stream("pcm_f32le", RATE, layout=layout)
        samples = np.stack(channels, 1).astype(np.float32).reshape(1, -1)
        frame = av.AudioFrame.from_ndarray(samples, "flt", layout)
        frame.sample_rate = RATE
        file.mux(stream.encode(frame) + stream.encode(None))
    return path


def remux(source, path, shift=lambda seconds: 0, copies=1, options=None):
    """Copy the packets, each made later by `shift` of its time."""
    with av.open(str(source)) as old, av.open(str(path), "w", container_options=options) as new:
        stream, time = new.add_stream_from_template(old.streams.audio[0]), 0
        packets = [packet for packet in old.demux() if packet.size]
        for packet in packets * copies:
            copy = av.Packet(bytes(packet))
            copy.stream, copy.time_base, copy.duration = stream, packet.time_base, packet.duration
            copy.pts = copy.dts = time + round(shift(time * packet.time_base) / packet.time_base)
            time += packet.duration
            new.mux(copy)
    return path


def assert_segments_match(path, starts, tolerance=0.01):
    whole = read_audio(path, RATE)
    for start in starts:
        part = read_audio(Clip(path, start, start + 0.5), RATE)
        expected = whole[round(start * RATE) :][: RATE // 2]
        assert np.abs(part - expected)[200:-200].max() <= tolerance, start


def assert_is_speech(wave, start):
    """The sample speech lies in `wave` within 0.2 s of `start`."""
    probe, first = SPEECH[RATE : 2 * RATE], round((start + 0.8) * RATE)
    scores = np.correlate(wave[first : first + round(0.4 * RATE) + len(probe)], probe)
    assert 0.8 < scores.max() / (probe @ probe) < 1.2


def test_channels_are_chosen_or_refused_by_name(tmp_path):
    path = save_channels(tmp_path / "call.wav", SPEECH, SPEECH[::-1], SPEECH / 2, 0 * SPEECH)
    for channel, expected in [(0, SPEECH), (1, SPEECH[::-1]), ((0, 2), 0.75 * SPEECH)]:
        part = read_audio(Clip(path, 3, 4, channel=channel), RATE)
        assert np.array_equal(part, expected[3 * RATE : 4 * RATE])
    assert np.array_equal(read_audio(Clip(save(tmp_path, "a.wav"), channel=0), RATE), SPEECH)
    for channel in (4, -1, (0, 7), ()):
        with pytest.raises(InputError, match=r"call.wav: no channel .* it has 4"):
            read_audio(Clip(path, channel=channel), RATE)


def test_a_channel_wired_in_reverse_does_not_cancel_the_speech(tmp_path):
    for channels, gain in [((1, -1), 1), ((1, -0.75), 0.875), ((0, 1, -1, 0), 0.5)]:
        path = save_channels(tmp_path / "a.wav", *(sign * SPEECH for sign in channels))
        assert np.array_equal(read_audio(path, RATE), gain * SPEECH)
        assert_segments_match(path, [0.5, 5], tolerance=0)


def test_other_stereo_is_the_mean_of_its_channels(tmp_path):
    dither = np.random.default_rng(0).integers(-1, 2, len(SPEECH)) / 32768
    for left, right in [
        (SPEECH, SPEECH[::-1]),
        (SPEECH, -SPEECH / 16),
        (SPEECH + 0.5, SPEECH - 0.5),
        (dither, -dither),
    ]:
        path = save_channels(tmp_path / "a.wav", left, right)
        assert np.array_equal(read_audio(path, RATE), (left + right) / 2)


@pytest.mark.parametrize("flags, chosen", [((0, 1), 1), ((1, 0), 0), ((1, 1), 0), ((0, 0), 0)])
def test_the_default_track_is_read(tmp_path, flags, chosen):
    waves = (SPEECH[:RATE], SPEECH[RATE : 3 * RATE])
    with av.open(str(tmp_path / "a.mkv"), "w") as file:
        streams = [file.add_stream("flac", RATE, layout="mono") for _ in waves]
        for stream, flag in zip(streams, flags, strict=True):
            stream.disposition = flag
        for stream, wave in zip(streams, waves, strict=True):
            frame = av.AudioFrame.from_ndarray(wave[None], "flt", "mono")
            frame.sample_rate, frame.pts = RATE, 0
            file.mux(stream.encode(frame) + stream.encode(None))
    assert np.array_equal(read_audio(tmp_path / "a.mkv", RATE), waves[chosen])


def test_a_coding_without_a_decoder_is_an_input_error(tmp_path):
    data = save_sphere(tmp_path / "a.sph", SPEECH).read_bytes()
    header = data[:1024].replace(b"-s3 pcm", b"-s27 ulaw,embedded-shorten-v2.00")[:1024]
    with pytest.raises(InputError, match=r"call: .*no decoder"):
        read_audio(Clip(header + data[1024:], label="call"), RATE)


@pytest.mark.parametrize("name", ["a.wav", "a.flac", "a.mka"])
def test_tags_need_not_be_utf8(tmp_path, name):
    data = save(tmp_path, name).read_bytes()
    assert b"Lavf" in data
    assert np.array_equal(read_audio(Clip(data.replace(b"Lavf", b"Caf\xe9")), RATE), SPEECH)


@pytest.mark.parametrize("name", CODECS)
def test_bytes_after_the_sound_are_ignored(tmp_path, name):
    path = save(tmp_path, name)
    data, clean = path.read_bytes(), read_audio(path, RATE)
    for extra in (bytes(1000), b"LYRICSBEGININD0000210LYRICS200" + b"TAG".ljust(128, b"\0")):
        path.write_bytes(data + extra)
        wave = read_audio(path, RATE)
        assert abs(len(wave) - len(clean)) < 0.1 * RATE
        assert np.array_equal(wave[: 7 * RATE], clean[: 7 * RATE])


@pytest.mark.parametrize("name", CODECS)
def test_a_segment_lies_where_it_does_in_the_whole(tmp_path, name):
    path = save(tmp_path, name, np.tile(SPEECH, 2))
    assert_segments_match(path, [1, *np.arange(2.25, 13.5, 0.75)])
    for start, end in [(15, 16), (1e30, None), (float("nan"), 1), (1, float("nan"))]:
        with pytest.raises(InputError, match=name):
            read_audio(Clip(path, start, end), RATE)


@pytest.mark.parametrize("name", ["a.mp3", "a.aac", "a.opus"])
def test_joined_files_are_read_to_the_end(tmp_path, name):
    parts = [save(tmp_path, name).read_bytes() for _ in range(2)]
    (tmp_path / name).write_bytes(b"".join(parts))
    wave = read_audio(tmp_path / name, RATE)
    assert abs(len(wave) - 2 * len(SPEECH)) < 0.3 * RATE
    assert_is_speech(wave, 0)
    assert_is_speech(wave, 7.15)
    assert_is_speech(read_audio(Clip(tmp_path / name, 7.6), RATE), -0.45)


@pytest.mark.parametrize("rate, layout", [(48_000, "mono"), (8_000, "stereo")])
def test_the_rate_or_the_channels_may_change_midway(tmp_path, rate, layout):
    data = b""
    for part in [{"rate": 8_000}, {"rate": rate, "layout": layout}]:
        wave = resample(SPEECH, RATE, part["rate"])
        data += save(tmp_path, "a.mp3", wave, options=BARE_MP3, **part).read_bytes()
    wave = read_audio(Clip(data), RATE)
    assert abs(len(wave) - 2 * len(SPEECH)) < 0.5 * RATE
    assert_is_speech(wave, 0.1)
    assert_is_speech(wave, 7.35)
    for start in (6.5, 9):
        part = read_audio(Clip(data, start, start + 2), RATE)
        assert abs(len(part) - 2 * RATE) <= 1
        assert np.corrcoef(part[-8000:], wave[: round((start + 2) * RATE)][-8000:])[0, 1] > 0.8


def test_an_ogg_file_may_end_on_any_whole_page(tmp_path):
    data = save(tmp_path, "a.opus").read_bytes()
    page = data.rfind(b"OggS\0")
    assert np.array_equal(
        read_audio(Clip(data[:page]), RATE)[: 6 * RATE], read_audio(Clip(data), RATE)[: 6 * RATE]
    )
    for size in (page + 10, page + 28, len(data) - 1):
        with pytest.raises(InputError, match="truncated"):
            read_audio(Clip(data[:size]), RATE)


def test_a_wav_may_count_its_header_as_data(tmp_path):
    data = bytearray(save(tmp_path, "a.wav").read_bytes())
    place = data.index(b"data") + 4
    data[place : place + 4] = (2 * len(SPEECH) + 44).to_bytes(4, "little")
    assert np.array_equal(read_audio(Clip(bytes(data)), RATE), SPEECH)


def test_cover_art_does_not_hide_that_an_mp3_is_truncated(tmp_path):
    sound = save(tmp_path, "a.mp3", options={"id3v2_version": "0"}).read_bytes()
    data = b"ID3\3\0\0\0\4\0\0" + bytes(1 << 16) + sound
    assert np.array_equal(read_audio(Clip(data), RATE), read_audio(Clip(sound), RATE))
    with pytest.raises(InputError, match="truncated"):
        read_audio(Clip(data[: -len(sound) // 4]), RATE)


def test_a_muted_stretch_keeps_later_speech_in_place(tmp_path):
    path = remux(save(tmp_path, "a.flac"), tmp_path / "a.mka", lambda seconds: 3 * (seconds > 1))
    wave = read_audio(path, RATE)
    assert not wave[2 * RATE : 4 * RATE].any()
    assert np.array_equal(wave[5 * RATE :], SPEECH[2 * RATE :])
    assert_segments_match(path, [3, 4, 8], tolerance=0)


def test_damage_is_bridged_only_where_it_is_a_glitch_in_lossy_sound(tmp_path):
    def damaged(codec, size):
        data = save_as(tmp_path / "a.m4a", SPEECH, codec).read_bytes()
        return Clip(data[:9000] + b"\xa5" * size + data[9000 + size :])

    wave = read_audio(damaged("aac", 600), RATE)
    assert len(wave) == len(SPEECH)
    assert np.corrcoef(wave[-3 * RATE :], SPEECH[-3 * RATE :])[0, 1] > 0.99
    for codec in ("aac", "alac"):
        with pytest.raises(InputError, match="damaged"):
            read_audio(damaged(codec, 15_000), RATE)


def bytes_read():
    return int(Path("/proc/self/io").read_text().split()[1])


@pytest.mark.skipif(not os.access("/proc/self/io", os.R_OK), reason="needs Linux's read counter")
@pytest.mark.parametrize("name, long_name", [("a.mp3",) * 2, ("a.aac",) * 2, ("a.opus", "a.webm")])
def test_a_file_without_an_index_is_scanned_once(tmp_path, name, long_name):
    options = {"live": "1"} if name == "a.opus" else None
    path = remux(save(tmp_path, name), tmp_path / f"long-{long_name}", copies=100, options=options)
    clips = [Clip(path, start, start + 1) for start in range(600, 700, 10)]
    first, before = read_audio(clips[0], RATE), bytes_read()
    waves = [read_audio(clip, RATE) for clip in clips]
    assert bytes_read() - before < path.stat().st_size * 2
    assert np.array_equal(waves[0], first)
    with ThreadPoolExecutor(3) as pool:
        again = list(pool.map(lambda clip: read_audio(clip, RATE), clips[::-1]))
    assert np.array_equal(again[::-1], waves)

    silent = remux(save(tmp_path, name, 0 * SPEECH), path, copies=100, options=options)
    assert np.abs(read_audio(Clip(silent, 600, 601), RATE)).max() < 1e-3


class Trickle(io.RawIOBase):
    """A pipe that hands over a few bytes at a time."""

    def __init__(self, data, step=1000):
        self.data, self.step, self.given = data, step, 0

    def readable(self):
        return True

    def readinto(self, buffer):
        part = self.data[self.given : self.given + min(self.step, len(buffer))]
        buffer[: len(part)] = part
        self.given += len(part)
        return len(part)


def piped(data):
    return np.concatenate(list(stream_pipe(io.BufferedReader(Trickle(data)), RATE)))


@pytest.mark.parametrize("name", CODECS)
def test_a_pipe_gives_the_samples_of_the_file(tmp_path, name):
    path = save(tmp_path, name)
    assert np.array_equal(piped(path.read_bytes()), read_audio(path, RATE))


def test_a_bad_pipe_is_refused(tmp_path):
    for data, cause in [
        (b"", "empty"),
        (b"<html>" * 900, "not an audio file"),
        (save(tmp_path, "a.wav").read_bytes()[:100_000], "truncated"),
        (save(tmp_path, "a.flac").read_bytes()[:80_000], "truncated"),
    ]:
        with pytest.raises(InputError, match=f"standard input: .*{cause}"):
            piped(data)


def test_sound_crosses_a_pipe_as_it_comes():
    class Sink(io.RawIOBase):
        data = b""

        def writable(self):
            return True

        def write(self, part):
            self.data += bytes(part)
            return len(part)

    def blocks():
        for count, block in enumerate(np.split(SPEECH, 71)):
            assert len(sink.data) >= 2 * 1600 * count
            yield from (block, block[:0])

    sink = Sink()
    writer = io.BufferedWriter(sink)
    write_pipe(writer, blocks(), RATE)
    pipe, waves = Trickle(sink.data, 320), []
    for block in stream_pipe(io.BufferedReader(pipe), RATE):
        if pipe.given > 70_000:  # FFmpeg first looks through 64 KiB of a WAV.
            assert pipe.given / 2 - sum(map(len, waves)) < 0.15 * RATE
        waves.append(block)
    assert np.array_equal(np.concatenate(waves), SPEECH)


@pytest.mark.parametrize("name", ["a.wav", "a.flac"])
def test_a_comment_is_read_back(tmp_path, name):
    write_audio(tmp_path / name, [SPEECH], RATE, comment="Made by 'us' = café")
    assert read_comment(tmp_path / name) == "Made by 'us' = café"
    assert np.array_equal(read_audio(tmp_path / name, RATE), SPEECH)
    for other in (save(tmp_path, name), tmp_path, tmp_path / "absent.wav", SAMPLES / "samples.tsv"):
        assert read_comment(other) is None


def test_arrays_at_the_codecs_rate_need_neither_pyav_nor_soxr():
    program = """
import sys
sys.modules.update(av=None, soxr=None)
import numpy, dtm_zoo
codec = dtm_zoo.load("vfr-ple-small")
print(len(codec.decode(codec.encode(numpy.zeros(4321, "int16"), codec.sample_rate))))
"""
    assert run(sys.executable, "-c", program).stdout == "4321\n"
