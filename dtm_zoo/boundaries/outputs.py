"""Everything that a study leaves in its folder."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from dtm_zoo.boundaries import figures
from dtm_zoo.boundaries.alignments import Interval, write_textgrid
from dtm_zoo.boundaries.provenance import SUFFIX, textgrid_stem
from dtm_zoo.boundaries.scores import Scores
from dtm_zoo.boundaries.study import BASELINE, RATE_TOLERANCE, SWEEP_SELECTOR, Run, Study
from dtm_zoo.core.files import write_json, write_text
from dtm_zoo.report.bootstrap import INTERVALS
from dtm_zoo.report.pages import Picture, Section, write_report
from dtm_zoo.report.tables import Table

DRAWN_UTTERANCES = 3
OUTPUTS = ("report.html", "results.json", "selectors.csv", "layers.csv", "tables.tex")
TEXTGRIDS = "textgrids"


def _grouped(runs: Sequence[Run]) -> dict[tuple[str, float], list[Run]]:
    """By encoder and rate; layers, which share one rate, by encoder and frame rate."""
    groups: dict[tuple[str, float], list[Run]] = {}
    for run in runs:
        rate = run.segmenter.rate if run.layer is None else 1 / run.segmenter.grid.hop
        groups.setdefault((run.encoder, rate), []).append(run)
    return groups


def _edges(run: Run, index: int) -> list[float]:
    return run.segmenter.grid.edges(run.cuts[index].starts).round(6).tolist()


def notes(study: Study) -> list[str]:
    minutes = sum(one.seconds for one in study.test) / 60
    calibration = (
        f"Thresholds were calibrated on {len(study.dev)} other utterances. "
        f"{len(study.recalibrated)} threshold(s) then missed their rate by over "
        f"{RATE_TOLERANCE:.0%}, and were calibrated on the test speech instead."
        if study.dev
        else "No --dev speech was given, so every selector got an exact budget."
    )
    return [
        f"{len(study.test)} utterances, {minutes:.1f} minutes; {len(study.faults)} left out of "
        f"some or all tracks. Alignments: {study.aligner}.",
        f"Boundaries match within {1000 * study.tolerance:g} ms. {calibration} {INTERVALS} "
        "The column ms is the median time to cut one utterance.",
    ]


def _selector_tables(scores: Scores) -> list[Table]:
    tables, groups = [], _grouped(scores.study.selectors)
    for (encoder, rate), runs in groups.items():
        where = f"at {rate:g} Hz on {encoder}"
        others = {run.segmenter.selector: run for run in runs if run.segmenter.selector != BASELINE}
        tables.append(scores.f1_table(f"Boundary F1 {where}", runs))
        tables.append(scores.gain_table(f"Gain over Uniform {where}", "selector", others))
    first_rate = scores.study.selectors[0].segmenter.rate
    compared = {
        run.encoder: run
        for run in scores.study.selectors
        if (run.segmenter.selector, run.segmenter.rate) == (SWEEP_SELECTOR, first_rate)
    }
    title = f"Encoders: gain over Uniform of Similarity at {first_rate:g} Hz, last layers"
    tables.insert(2, scores.gain_table(title, "encoder", compared))
    return [table for table in tables if table.rows]


def _write_textgrids(study: Study, out: Path) -> None:
    for index, reference in enumerate(study.test):
        tiers = dict(reference.tracks)
        for run in study.selectors:
            tiers[f"{run.segmenter.name} {run.encoder}"] = _edges(run, index)
        spans = {
            name: [
                Interval(*span, str(n))
                for n, span in enumerate(pairwise([0, *times, reference.seconds]))
            ]
            for name, times in tiers.items()
        }
        path = out / TEXTGRIDS / (textgrid_stem(reference.utterance.id) + SUFFIX)
        write_textgrid(path, spans, reference.seconds)


def write_outputs(
    study: Study, out: Path, textgrids: bool, more: Sequence[Table | Picture] = ()
) -> list[Table]:
    """Returns the tables for the terminal. `more` opens the report."""
    scores = Scores(study)
    swept = [run for run in study.layers if run.layer is not None]
    data = {"selectors": scores.long_table(study.selectors), "layers": scores.long_table(swept)}
    for name, table in data.items():
        table.write_csv(out / f"{name}.csv")
    caveats = [
        Table("Not measured", ["what", "why"], list(study.absent.items())),
        Table("Left out", ["utterance", "why"], study.faults),
        Table(
            "Thresholds calibrated on the test speech",
            ["encoder", "layer", "grid Hz", "selector", "Hz with the threshold from --dev"],
            [
                [run.encoder, run.layer, 1 / run.segmenter.grid.hop, run.segmenter.name, rate]
                for run, rate in study.recalibrated
            ],
        ),
    ]

    selector_tables = _selector_tables(scores)
    sections: list[Section] = [*more, *selector_tables[:3]]
    for (encoder, grid), runs in _grouped(swept).items():
        if len(runs) > 1:
            sections.append(figures.layer_curves(scores, runs))
        layers = {str(run.layer): run for run in runs}
        sections.append(
            scores.gain_table(
                f"Gain over Uniform by layer of {encoder}, on a {grid:.4g} Hz grid", "layer", layers
            )
        )
    first_runs = next(iter(_grouped(study.selectors).values()))
    for index in range(0, len(study.test), -(-len(study.test) // DRAWN_UTTERANCES)):
        cuts = {run.segmenter.selector: _edges(run, index) for run in first_runs}
        sections.append(figures.utterance_picture(study.test[index], cuts))
    sections += selector_tables[3:]

    tables = [section for section in sections if isinstance(section, Table)]
    write_text(out / "tables.tex", "\n".join(table.latex() for table in tables))
    document = {name: table.records() for name, table in data.items()}
    for name, table in zip(("not_measured", "left_out", "recalibrated"), caveats, strict=True):
        document[name] = table.records()
    shown = {table.title: table.records() for table in tables}
    write_json(out / "results.json", {"aligner": study.aligner, **document, "tables": shown})
    sections += [table for table in caveats if table.rows]
    write_report(out / "report.html", "Where the codec cuts", notes(study), sections)
    if textgrids:
        _write_textgrids(study, out)
    return [*selector_tables[:3], *(table for table in more if isinstance(table, Table))]
