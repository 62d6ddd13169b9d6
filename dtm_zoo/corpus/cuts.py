"""lhotse's cut manifests, and its Shar shards."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from dtm_zoo.audio import Clip
from dtm_zoo.core.errors import InputError
from dtm_zoo.corpus.archives import tar_members
from dtm_zoo.corpus.kaldi import command_audio, recipe_root, refuse_pipes
from dtm_zoo.corpus.manifests import JSON_SUFFIXES, json_rows
from dtm_zoo.corpus.rows import PLAIN, resolve
from dtm_zoo.corpus.shards import SourceOptions
from dtm_zoo.corpus.storage import explained, first_line, format_suffix
from dtm_zoo.corpus.utterance import LazyAudio, Segment, Utterance, audio_at

SHAR_CUTS = re.compile(r"cuts\.(\d+)\.jsonl(\.gz)?")
SLACK_SECONDS = 0.002
"""Times that differ by less are the same."""


def is_lhotse(path: Path) -> bool:
    """Whether a file is a manifest of lhotse's cuts or recordings."""
    if format_suffix(path) not in JSON_SUFFIXES or not path.is_file():
        return False
    if format_suffix(path) == ".json" and first_line(path).strip() != "[":
        return False
    row = next(json_rows(path), (None, None))[1]
    return isinstance(row, dict) and (
        str(row.get("type")).endswith("Cut") or {"sources", "sampling_rate"} <= row.keys()
    )


def shar_audio(path: Path) -> Path | None:
    """The tar that holds the audio of a Shar shard's cuts."""
    match = SHAR_CUTS.fullmatch(path.name)
    tar = path.parent / f"recording.{match[1]}.tar" if match else None
    return tar if tar and tar.is_file() else None


def _sources(node: Any) -> Iterator[dict[str, Any]]:
    """Every audio source in a cut's JSON, at any depth."""
    if isinstance(node, dict) and {"type", "source"} <= node.keys():
        yield node
    elif isinstance(node, dict | list):
        for value in node.values() if isinstance(node, dict) else node:
            if isinstance(value, dict | list):
                yield from _sources(value)


def _render(cut: str, channels: tuple[int, ...] | None) -> bytes:
    """The audio of a cut that lhotse mixes, pads or transforms."""
    from lhotse.cut.set import deserialize_cut

    from dtm_zoo.corpus.arrow import float_wav

    parsed = deserialize_cut(json.loads(cut))
    samples = parsed.load_audio(channel=list(channels)) if channels else parsed.load_audio()
    return float_wav(samples, parsed.sampling_rate)


def _channels(item: Any) -> tuple[int, ...]:
    return tuple(item.channel) if isinstance(item.channel, list) else (item.channel,)


class _CutReader:
    """Turns the cuts of one manifest into utterances."""

    def __init__(self, path: Path, options: SourceOptions) -> None:
        self.allow_pipes = options.allow_pipes
        entries = (
            str(source["source"]) + "|" * (source["type"] == "command")
            for _, row in json_rows(path)
            for source in list(_sources(row)) or [{"type": "file", "source": "/"}]
        )
        self.root = options.audio_root or recipe_root(path, entries)

    def _rendered(self, cut: Any, segment: Segment, place: str) -> LazyAudio:
        row, files = cut.to_dict(), []
        for source in _sources(row):
            if source["type"] in ("file", "url"):
                files.append(resolve(source["source"], self.root))
                source["source"] = str(files[-1])
        arguments = json.dumps(row), segment.channel if type(cut).__name__ == "MultiCut" else None
        return LazyAudio(place, _render, arguments, tuple(files), segment._replace(channel=None))

    def _audio(self, cut: Any, part: Any, data: bytes | None, place: str) -> Clip | LazyAudio:
        """The audio of a cut, or of the supervision `part` in it."""
        start, seconds = (part.start, part.duration) if part else (0.0, cut.duration)
        start, simple = max(start, 0.0), type(cut).__name__ in ("MonoCut", "MultiCut")
        channels = _channels(cut) if simple else None
        if part and channels and {*_channels(part)} <= {*channels}:
            channels = _channels(part)
        recording: Any = cut.recording if simple else None
        if not cut.has_recording:
            raise InputError(f"{place}: the cut has no recording")
        found = [s for s in recording.sources if {*channels} <= {*s.channels}] if channels else []
        if not found or not recording or not channels or recording.transforms:
            return self._rendered(cut, Segment(start, start + seconds, False, channels), place)

        source, start = found[0], cut.start + start
        whole = start < SLACK_SECONDS and seconds > recording.duration - SLACK_SECONDS
        wanted = tuple(source.channels.index(channel) for channel in channels)
        channel = None if len(wanted) == len(source.channels) else wanted
        segment = (
            Segment(channel=channel) if whole else Segment(start, start + seconds, False, channel)
        )
        if source.type == "command":
            return command_audio(source.source, self.root, segment, place)
        if source.type in ("file", "url"):
            return audio_at(resolve(source.source, self.root), segment)
        if data is None:
            raise InputError(f"{place}: its audio is of type '{source.type}', and is not there")
        return segment.of(data, place)

    def _utterances(self, row: dict[str, Any], data: bytes | None, place: str) -> list[Utterance]:
        from lhotse.cut.set import deserialize_cut

        if "type" not in row:
            raise InputError(
                f"{place}: not a cut; make cuts of recordings with `lhotse cut simple`"
            )
        if not self.allow_pipes and any(one["type"] == "command" for one in _sources(row)):
            raise refuse_pipes(f"{place}: the audio")
        cut = deserialize_cut(row)
        inside = [
            one
            for one in cut.supervisions
            if one.start > -SLACK_SECONDS and one.end < cut.duration + SLACK_SECONDS
        ]
        found = []
        # A cut that was trimmed to one supervision also lists those that overlap it.
        parts = [one for one in inside if one.id == cut.id][:1] or inside or [None]
        for part in parts:
            audio = self._audio(cut, part, data, place)
            custom = dict(getattr(cut, "custom", None) or {})
            if part is None:
                found.append(Utterance(cut.id, audio, columns=_plain(custom)))
                continue
            custom |= {"language": part.language, "gender": part.gender} | (part.custom or {})
            name = part.id if len(parts) > 1 else cut.id
            speaker = None if part.speaker is None else str(part.speaker)
            utterance = Utterance(name, audio, part.text or None, speaker, f"{cut.id}/{part.id}")
            found.append(replace(utterance, columns=_plain(custom)))
        return found

    def read(self, row: Any, data: bytes | None, place: str) -> list[Utterance]:
        try:
            with explained(place):
                if isinstance(row, ValueError):
                    raise row
                return self._utterances(row, data, place)
        except InputError as error:
            return [Utterance(place, error)]


def _plain(custom: dict[str, Any]) -> dict[str, Any]:
    return {
        key: float(value) if isinstance(value, float) else value
        for key, value in custom.items()
        if isinstance(value, PLAIN) and value is not None and key != "shard_origin"
    }


def read_cuts(path: Path, options: SourceOptions) -> Iterator[Utterance]:
    """A row for each supervision that lies inside its cut, and for each cut without one."""
    reader, tar = _CutReader(path, options), shar_audio(path)
    members = tar_members(tar) if tar else None
    for place, row in json_rows(path):
        data = None
        if members:  # Each cut has its audio and then its recording's manifest, in order.
            with explained(tar):
                name, data = next(members, ("", b""))
                next(members, None)
            if isinstance(row, dict) and name.rpartition(".")[0] != row.get("id"):
                raise InputError(f"{tar}: the audio of '{row.get('id')}' is not in its place")
        yield from reader.read(row, data, place)
