"""What gets scored: the originals, a codec, or a folder of someone else's reconstructions."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from dtm_zoo.audio import Clip, Wave, write_audio
from dtm_zoo.codecs.base import Codec
from dtm_zoo.codecs.zoo.weights import fingerprint
from dtm_zoo.core.errors import InputError
from dtm_zoo.core.files import digest, natural_name
from dtm_zoo.corpus import Utterance, read_source
from dtm_zoo.corpus.originals import RECONSTRUCTIONS, originals_only
from dtm_zoo.evaluation.spool import Spool
from dtm_zoo.evaluation.verdicts import RATE
from dtm_zoo.tokens.sequence import Tokens

LENGTH_SLACK_SECONDS = 0.25
ORIGINAL = "original"


class Reconstruction(NamedTuple):
    audio: Spool
    path: Path | None = None
    tokens: Tokens | None = None


class System(Protocol):
    name: str

    def reconstruct(self, utterance: Utterance, reference: Spool, out: Path) -> Reconstruction:
        """The utterance, about as long as `reference`. Files may be kept under `out`."""


def by_name(systems: Sequence[System]) -> dict[str, System]:
    for name, count in Counter(natural_name(system.name) for system in systems).items():
        if count > 1:
            raise InputError(f"{name}: {count} systems have this name")
    return {system.name: system for system in systems}


def _file_name(text: str) -> str:
    """A harmless name that any file system takes. Distinct texts get distinct names."""
    name = natural_name(text).encode()[-100:].decode(errors="ignore").lstrip(".")
    return name if name == text else f"{name}-{digest(text)[:8]}"


def audio_folder(out: Path, system: str) -> Path:
    name = natural_name(system)
    return out / RECONSTRUCTIONS / (name if len(name.encode()) < 256 else _file_name(system))


def _fitting(source: Clip | Path, reference: Spool, name: object) -> Spool:
    audio = Spool(source)
    if abs(len(reference) - len(audio)) > LENGTH_SLACK_SECONDS * RATE:
        raise InputError(
            f"{name}: lasts {len(audio) / RATE:.2f} s, its original {len(reference) / RATE:.2f} s"
        )
    return audio


def _trimming(blocks: Iterable[Any], reference: Spool) -> Iterator[Any]:
    reference.trim_heap()
    for block in blocks:
        reference.trim_heap()
        yield block


class Originals:
    name = ORIGINAL

    def reconstruct(self, utterance: Utterance, reference: Spool, out: Path) -> Reconstruction:
        return Reconstruction(reference)


@dataclass
class CodecSystem:
    """A codec as it is now. Once its weights change, it is another system."""

    name: str
    codec: Codec
    options: dict[str, Any] = field(default_factory=dict)
    """For `encode`."""
    encoder: Callable[[Utterance], Tokens] | None = None
    """In place of `encode`. Its tokens are then made on every run, and only the audio is kept."""
    model: str = ""
    """What `load` was given."""

    @cached_property
    def _weights(self) -> str:
        return fingerprint(self.codec.space.fingerprint, self.codec.state_dict().items())

    @property
    def identity(self) -> str:
        """A digest of all that decides the tokens and the sound."""
        settings = json.dumps([self.codec.settings, self.options], sort_keys=True)
        return digest(settings, repr(getattr(self.codec, "config", "")), self._weights)

    def encode(self, waves: list[Wave]) -> list[Tokens]:
        return self.codec.encode(waves, RATE, **self.options)

    def reconstruct(self, utterance: Utterance, reference: Spool, out: Path) -> Reconstruction:
        tokens = self.encoder(utterance) if self.encoder else None
        key = digest(self.identity, reference.digest, tokens.to_bytes() if tokens else "")
        audio = audio_folder(out, self.name) / f"{_file_name(utterance.id)}.{key}.flac"
        packed = audio.with_suffix(".dtm")

        def stored() -> Reconstruction:
            return Reconstruction(_fitting(audio, reference, audio), audio, Tokens.load(packed))

        with suppress(InputError, FileNotFoundError):  # What is missing or damaged is made anew.
            return stored()
        tokens = tokens or self.codec.encode(utterance.clip(), **self.options)
        blocks = _trimming(self.codec.decode_stream(tokens), reference)
        write_audio(audio, blocks, self.codec.sample_rate)
        tokens.save(packed)
        return stored()

    def remove_superseded(self, current: Iterable[Path]) -> None:
        """Delete the files that other audio or weights left under these utterances' names."""
        kept = set(current)
        names = {path.name.rsplit(".", 2)[0] for path in kept}
        for folder in {path.parent for path in kept}:
            for path in set(folder.glob(f"*.{'[0-9a-f]' * 16}.flac")) - kept:
                if path.name.rsplit(".", 2)[0] in names:
                    path.with_suffix(".dtm").unlink(missing_ok=True)
                    path.unlink()


def _by_short_name(utterances: Sequence[Utterance]) -> dict[str, Utterance]:
    """The ends of ids and the stems of files, where only one utterance has them."""
    named: dict[str, list[Utterance]] = {}
    for one in utterances:
        source = one.audio.source if isinstance(one.audio, Clip) else None
        stems = [source.stem] if isinstance(source, Path) else []
        for name in dict.fromkeys([one.id.rpartition("/")[2], *stems]):
            named.setdefault(name, []).append(one)
    return {name: found[0] for name, found in named.items() if len(found) == 1}


class FolderSystem:
    """A reconstruction belongs to the original of its id, or else of its file name."""

    def __init__(self, source: str, originals: Sequence[Utterance]) -> None:
        self.name = source
        listed = originals_only(source, read_source(source))
        theirs, ours = _by_short_name(listed), _by_short_name(originals)
        self.by_id = {one.id: theirs[name] for name, one in ours.items() if name in theirs}
        self.by_id |= {one.id: one for one in listed}

    def reconstruct(self, utterance: Utterance, reference: Spool, out: Path) -> Reconstruction:
        found = self.by_id.get(utterance.id)
        if found is None:
            raise InputError(f"{self.name}: has no reconstruction named for {utterance.id} alone")
        clip = found.clip()
        whole = not clip.start and clip.end is None and clip.channel is None
        path = clip.source if whole and isinstance(clip.source, Path) else None
        return Reconstruction(_fitting(clip, reference, clip.name), path)


def match_bitrates(systems: list[CodecSystem]) -> None:
    """Give each variable-rate codec the token rate at which it costs what the fixed one does."""
    fixed = [system.codec.space for system in systems if system.codec.space.stride]
    rates = {space.content_bits(1) * space.frame_rate / (space.stride or 1) for space in fixed}
    if len(rates) != 1:
        raise InputError("--match-bitrate needs a fixed-rate model, and only one fixed bitrate")
    (bitrate,) = rates
    for system in systems:
        space = system.codec.space
        if not space.stride and "token_rate" not in system.options:
            system.options["token_rate"] = (bitrate - space.frame_rate) / space.content_bits(1)
            system.codec.check_token_rate(system.options["token_rate"])
