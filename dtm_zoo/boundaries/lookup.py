"""Finding each utterance's alignment, and checking that it is of that utterance."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from difflib import SequenceMatcher
from functools import cache
from pathlib import Path

from dtm_zoo.audio import Clip, Wave
from dtm_zoo.boundaries.alignments import READERS, Alignment, read_alignment, read_ctm
from dtm_zoo.boundaries.provenance import LOG, AlignerLog, textgrid_stem
from dtm_zoo.core.errors import InputError
from dtm_zoo.core.files import read_json
from dtm_zoo.corpus import Utterance
from dtm_zoo.corpus.folders import walk

MAKER_FILE = "aligner.json"
METADATA = (".json", ".csv")
"""Beside the audio, such a file need not be an alignment."""
SLACK_SECONDS, LEAST_AGREEMENT = 0.1, 0.5


def _audio_path(utterance: Utterance) -> Path | None:
    """Only for a whole file: a segment's times are not its recording's."""
    audio = utterance.audio
    whole = isinstance(audio, Clip) and not audio.start and audio.end is None
    return (
        audio.source
        if whole and isinstance(audio, Clip) and isinstance(audio.source, Path)
        else None
    )


def _letters(text: str) -> str:
    return re.sub(r"[\W\d_]+", "", text.lower())[:1000]


class AlignmentIndex:
    """The alignments in a folder or a CTM file; without one, those beside the audio."""

    def __init__(self, place: Path | None, utterances: Sequence[Utterance]) -> None:
        self.place = place
        self.maker: str | None = None
        self._stems = Counter(path.stem.lower() for path in map(_audio_path, utterances) if path)
        self._files: dict[str, list[Path]] = {}
        self._log = cache(lambda folder: AlignerLog(folder) if (folder / LOG).is_file() else None)
        paths = [place] if place and place.is_file() else []
        if place and not paths:
            paths = [folder / name for folder, names in walk(place) for name in names]
            if (place / MAKER_FILE).is_file():
                self.maker = read_json(place / MAKER_FILE)["aligner"]
        elif not place:
            folders = {path.parent for path in map(_audio_path, utterances) if path}
            paths = sorted(p for folder in folders if folder.is_dir() for p in folder.iterdir())
        self._ctm = read_ctm([path for path in paths if path.suffix.lower() == ".ctm"])
        for suffix in READERS:
            for path in (path for path in paths if path.suffix.lower() == suffix):
                bare = path.with_suffix("")
                names = {bare.name, f"{bare.parent.name}_{bare.name}", str(bare)}
                if place and place.is_dir():
                    names.add("./" + bare.relative_to(place).as_posix())
                for name in names:
                    self._files.setdefault(name.lower(), []).append(path)

    def _file(self, utterance: Utterance) -> Path:
        names = ["./" + textgrid_stem(utterance.id), utterance.id]
        if audio := _audio_path(utterance):
            names += [str(audio.with_suffix("")), f"{audio.parent.name}_{audio.stem}"]
            names += [audio.stem] * (self._stems[audio.stem.lower()] == 1)
        for name in names:
            found = self._files.get(name.lower(), [])
            if len({path.with_suffix("") for path in found}) == 1:
                return found[0]
        raise InputError(f"no alignment {f'in {self.place}' if self.place else 'beside the audio'}")

    def has_any(self, utterances: Sequence[Utterance]) -> bool:
        for utterance in utterances:
            with suppress(InputError):
                if utterance.id not in self._ctm and self._file(utterance).suffix in METADATA:
                    read_alignment(self._file(utterance))
                return True
        return False

    def check_current(self, utterance: Utterance, wave: Wave) -> None:
        """Refuse a TextGrid that `align` made before the audio or the transcript changed."""
        if utterance.id in self._ctm or not utterance.text:
            return
        path = self._file(utterance)
        for log in filter(None, map(self._log, path.parents)):
            made_here = log.path(utterance) == path and log.is_ours(utterance)
            if made_here and not log.is_current(utterance, wave):
                raise InputError(
                    f"{path}: made from other audio or text; run `dtm-zoo align` again"
                )

    def find(self, utterance: Utterance, seconds: float) -> Alignment:
        origin = "its CTM lines" if utterance.id in self._ctm else self._file(utterance)
        alignment = read_alignment(origin) if isinstance(origin, Path) else self._ctm[utterance.id]
        if not (alignment.words or alignment.phones):
            raise InputError(f"{origin}: the alignment is empty")
        end = alignment.duration or max(one.end for one in alignment.words + alignment.phones)
        if end > seconds + SLACK_SECONDS or (alignment.duration and end < seconds - SLACK_SECONDS):
            raise InputError(f"{origin}: lasts {end:.2f} s, but the audio {seconds:.2f} s")
        said = _letters(utterance.text or "")
        aligned = _letters("".join(word.label for word in alignment.words))
        if said and aligned and not re.search(r"\d", utterance.text or ""):
            blocks = SequenceMatcher(None, said, aligned, autojunk=False).get_matching_blocks()
            shared = sum(block.size for block in blocks if block.size > 2)
            if shared < LEAST_AGREEMENT * max(len(said), len(aligned)):
                raise InputError(f"{origin}: its words are not those of the transcript")
        return alignment
