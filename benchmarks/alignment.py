"""How well two folders of alignments agree: python benchmarks/alignment.py SOURCE OURS THEIRS"""

from pathlib import Path

import typer

from dtm_zoo.boundaries import boundary_f1
from dtm_zoo.boundaries.lookup import AlignmentIndex
from dtm_zoo.boundaries.tracks import references
from dtm_zoo.corpus import read_source


def main(source: str, ours: Path, theirs: Path) -> None:
    utterances = list(read_source(source))
    sides = []
    for folder in (ours, theirs):
        found, faults = references(utterances, AlignmentIndex(folder, utterances), None)
        if faults:
            raise SystemExit(f"{folder}: {faults}")
        sides.append(found)
    for track in ("phoneme", "syllable", "word"):
        times = [[reference.tracks[track] for reference in side] for side in sides]
        print(f"{track}: F1 {boundary_f1(times[0], times[1]):.3f} on {len(utterances)} utterances")


if __name__ == "__main__":
    typer.run(main)
