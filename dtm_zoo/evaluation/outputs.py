"""Everything that `evaluate` leaves in its folder."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dtm_zoo.core.files import kaldi_id, printable, write_json, write_text
from dtm_zoo.evaluation import summary
from dtm_zoo.evaluation.results import Results
from dtm_zoo.evaluation.spool import Spool
from dtm_zoo.evaluation.systems import ORIGINAL, audio_folder
from dtm_zoo.evaluation.verdicts import RATE
from dtm_zoo.report.bootstrap import INTERVALS
from dtm_zoo.report.pages import (
    PLAYER_SECONDS,
    Picture,
    Players,
    audio_url,
    plot_label,
    write_report,
)
from dtm_zoo.report.tables import Table

TABLES = ("scores", "differences", "tokens", "stability")
OUTPUTS = ("report.html", "results.json", *(f"{name}.csv" for name in (*TABLES, "utterances")))
LOWER_IS_BETTER = ("mel distance", "WER", "CER")


def _quality_plot(results: Results) -> Iterator[Picture]:
    shown = [measure for measure in summary.measures(results) if measure.name != "CER"]
    rates = {name: summary.mean(results, name, summary.BITRATE) for name in results.systems}
    curves: dict[str, list[tuple[float, str]]] = {}
    for name, rate in rates.items():
        if rate:
            curves.setdefault(name.partition("@")[0], []).append((rate.value, name))
    if not curves:
        return
    columns = min(len(shown), 3)
    rows = -(-len(shown) // columns)
    from matplotlib.figure import Figure  # Not sooner: scoring needs its memory.

    figure = Figure((max(3.1 * columns, 6), 0.6 + 2.7 * rows), layout="constrained")
    for place, measure in enumerate(shown, 1):
        axes = figure.add_subplot(rows, columns, place)
        for label, points in curves.items():
            found = [
                (x, y) for x, name in sorted(points) if (y := summary.mean(results, name, measure))
            ]
            xs = [x for x, _ in found]
            (line,) = axes.plot(xs, [y.value for _, y in found], "o-", label=plot_label(label))
            lows, highs = ([y[end] or y.value for _, y in found] for end in (1, 2))
            axes.vlines(xs, lows, highs, color=line.get_color(), alpha=0.5)
        axes.set(title=plot_label(measure.label), xlabel="total bits a second")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4)
    yield Picture.of(
        "Quality against bitrate", figure, INTERVALS.replace("Brackets hold", "Bars show")
    )


def _examples(results: Results) -> Iterator[Players]:
    """Ranked by the first system's first measure."""
    system = next(name for name in results.systems if name != ORIGINAL)
    measure = summary.measures(results)[0]
    values = {i: a / b for i, (a, b) in results.systems[system].counts(*measure[:2]).items()}
    ranked = sorted(values, key=values.__getitem__, reverse=measure.name not in LOWER_IS_BETTER)
    places = {len(ranked) // 2: "Median", len(ranked) - 1: "Worst", 0: "Best"} if ranked else {}
    for place, rank in sorted(places.items()):
        index = ranked[place]
        utterance = results.utterances[index]
        sources = {ORIGINAL: utterance.clip()} | {
            name: found.paths[index]
            for name, found in results.systems.items()
            if index in found.paths
        }
        urls = {name: audio_url(Spool(x).head(PLAYER_SECONDS), RATE) for name, x in sources.items()}
        title = f"{rank} for {system}: {utterance.id}, {measure.label} {values[index]:.2f}"
        yield Players(title, urls, utterance.text or "")


def _write_wav_scp(results: Results, out: Path) -> None:
    """For VERSA and other Kaldi-style scorers."""
    for name, outcome in results.systems.items():
        lines = [
            f"{kaldi_id(results.utterances[index].id)} {printable(str(path.absolute()))}\n"
            for index, path in outcome.paths.items()
        ]
        if name != ORIGINAL:
            write_text(audio_folder(out, name) / "wav.scp", "".join(sorted(lines)))


def write_outputs(
    results: Results, absent: dict[str, str], heard: dict[str, int], out: Path
) -> list[Table]:
    """Write every file, and return the tables that have rows.

    `absent` says why a judge did not run, and `heard` how many of the utterances a system
    trained on.
    """
    tables = {
        "scores": summary.scores_table(results, heard),
        "differences": summary.differences_table(results),
        "tokens": summary.tokens_table(results),
        "stability": summary.stability_table(results),
        "not_measured": Table("Not measured", ["judge", "why"], list(absent.items())),
        "not_scored": summary.coverage_table(results),
        "outliers": summary.outliers_table(results),
    }
    document = {name: table.records() for name, table in tables.items()}
    judges = {measure.label: measure.judge for measure in summary.measures(results)}
    write_json(out / "results.json", {"judges": judges, **document, "bad_files": results.failures})
    for name in TABLES:
        tables[name].write_csv(out / f"{name}.csv")
    summary.utterances_table(results).write_csv(out / "utterances.csv")
    _write_wav_scp(results, out)
    filled = [table for table in tables.values() if table.rows]
    sections: list[Table | Picture | Players] = [filled[0], *_quality_plot(results), *filled[1:]]
    write_report(out / "report.html", "Codec scores", [], [*sections, *_examples(results)])
    return filled


def card_scores(results: Results, system: str, heard: dict[str, int]) -> dict[str, Any]:
    """In the form that `codecs.zoo.card.add_scores` takes."""
    entries: list[dict[str, Any]] = []
    if system in heard:
        entries.append({"name": summary.HEARD, "judge": "not a fair test", "value": heard[system]})
    for measure in [summary.BITRATE, *summary.measures(results)]:
        names = {measure.name: system}
        if measure.name == "WER":
            names["WER of the original audio"] = ORIGINAL
        for name, scored in names.items():
            if found := summary.mean(results, scored, measure):
                entries.append(
                    {"name": name, "judge": measure.judge, "value": round(found.value, 3)}
                )
    return {"utterances": len(results.utterances), "measures": entries}
