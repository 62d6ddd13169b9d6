"""Results as tables: means, paired differences, costs, and what was left unscored."""

from collections import Counter
from itertools import combinations
from typing import NamedTuple

from dtm_zoo.evaluation.results import STABILITY, TOKEN_MEASURES, TOKENS, Results
from dtm_zoo.evaluation.stability import STABILITY_MEASURES
from dtm_zoo.evaluation.systems import ORIGINAL
from dtm_zoo.report.bootstrap import INTERVALS, Estimate, paired, pooled, resampling_groups
from dtm_zoo.report.tables import Cell, Table

EQUAL_BITRATE = 0.01
HEARD = "utterances HEARD IN TRAINING"


class Measure(NamedTuple):
    judge: str
    name: str
    label: str


BITRATE = Measure(TOKENS, "total bps", "total bps")


def measures(results: Results) -> list[Measure]:
    """A measure that two judges give carries their names."""
    pairs = [(judge.name, name) for judge in results.judges for name in judge.measures]
    given = Counter(name for _, name in pairs)
    return [
        Measure(judge, name, name if given[name] == 1 else f"{name} ({judge.split(',')[0]})")
        for judge, name in pairs
    ]


def _groups(results: Results, indices: list[int]) -> list:
    return resampling_groups([results.utterances[index].speaker for index in indices])


def mean(results: Results, system: str, measure: Measure) -> Estimate | None:
    counts = results.systems[system].counts(measure.judge, measure.name)
    return pooled(list(counts.values()), _groups(results, list(counts))) if counts else None


def difference(results: Results, system: str, other: str, measure: Measure) -> Estimate | None:
    """On the utterances that were scored for both."""
    ours, theirs = (results.systems[name].counts(*measure[:2]) for name in (system, other))
    both = [index for index in ours if index in theirs]
    if not both:
        return None
    return paired([ours[i] for i in both], [theirs[i] for i in both], _groups(results, both))


def scores_table(results: Results, heard: dict[str, int]) -> Table:
    shown = [BITRATE, *measures(results)]
    columns = ["system", *(measure.label for measure in shown), *([HEARD] if heard else [])]
    rows: list[list[Cell]] = [
        [name, *(mean(results, name, m) for m in shown), *([heard.get(name)] if heard else [])]
        for name in results.systems
    ]
    judges = "; ".join(
        f"{' and '.join(judge.measures)} by {judge.name}" for judge in results.judges
    )
    title = f"Scores on {len(results.utterances)} utterances"
    return Table(title, columns, rows, f"{judges}. {INTERVALS}")


def _bitrates(results: Results, system: str, other: str) -> str:
    ours, theirs = (mean(results, name, BITRATE) for name in (system, other))
    if ours is None or theirs is None:
        return "unknown"
    equal = abs(ours.value / theirs.value - 1) <= EQUAL_BITRATE
    return f"{'equal' if equal else 'UNEQUAL'}: {ours.value:.0f} and {theirs.value:.0f}"


def differences_table(results: Results) -> Table:
    shown = measures(results)
    rows: list[list[Cell]] = [
        [f"{a} minus {b}", _bitrates(results, a, b), *(difference(results, a, b, m) for m in shown)]
        for a, b in combinations([name for name in results.systems if name != ORIGINAL], 2)
    ]
    note = f"A difference is beyond noise where its interval leaves out 0. {INTERVALS}"
    return Table("Paired differences", ["pair", "bps", *(m.label for m in shown)], rows, note)


def tokens_table(results: Results) -> Table:
    rows: list[list[Cell]] = []
    for system, outcome in results.systems.items():
        if usage := outcome.usage:
            rates = [mean(results, system, Measure(TOKENS, name, name)) for name in TOKEN_MEASURES]
            spans = sorted(outcome.spans.elements())
            lengths = [sum(spans) / len(spans), spans[len(spans) * 99 // 100], spans[-1]]
            codes = [100 * usage.used, round(usage.perplexity)]
            rows.append([system, *(rate and rate.value for rate in rates), *lengths, *codes])
    columns = ["system", *TOKEN_MEASURES, "mean span", "99% span", "longest span"]
    note = (
        "Ids are those of a language model, in the fused layout. Spans are in frames. Use and "
        "perplexity are of the first codebook, on these tokens only."
    )
    return Table("Tokens", [*columns, "codes used %", "perplexity"], rows, note)


def stability_table(results: Results) -> Table:
    rows: list[list[Cell]] = []
    for system, found in results.systems.items():
        if count := len(found.counts(STABILITY, STABILITY_MEASURES[0])):
            means = (mean(results, system, Measure(STABILITY, n, n)) for n in STABILITY_MEASURES)
            rows.append([system, count, *means])
    note = (
        "In percent of tokens, for the first codebook: the edit distance to the codes of a changed "
        "copy (lower is steadier), and the tokens that are unchanged 2 s after the first 0.2 s "
        "are trimmed (higher is steadier)."
    )
    return Table("Stability", ["system", "utterances", *STABILITY_MEASURES], rows, note)


def coverage_table(results: Results) -> Table:
    rows: list[list[Cell]] = []
    for system, outcome in results.systems.items():
        for judge in results.judges:
            reasons = Counter(
                outcome.verdicts.get((index, judge.name), {"unscored": "bad file"}).get("unscored")
                for index in range(len(results.utterances))
            )
            scored = reasons.pop(None, 0)
            rows += [[system, judge.name, scored, n, reason] for reason, n in reasons.items()]
    return Table("Not scored", ["system", "judge", "scored", "not scored", "why"], rows)


def outliers_table(results: Results) -> Table:
    """More errors than words: the recogniser has invented text. They stay in the means."""
    rows: list[list[Cell]] = [
        [system, results.utterances[index].id, judge, errors / words, verdict["heard"]]
        for system, outcome in results.systems.items()
        for (index, judge), verdict in outcome.verdicts.items()
        if "heard" in verdict
        for errors, words in [verdict["counts"]["WER"]]
        if errors / words > 100
    ]
    note = "More errors than words, as when a recogniser invents text. These stay in the means."
    return Table("Outliers", ["system", "utterance", "judge", "WER", "heard"], rows, note)


def utterances_table(results: Results) -> Table:
    shown, rows = [BITRATE, *measures(results)], []
    for system, outcome in results.systems.items():
        columns = [outcome.counts(*measure[:2]) for measure in shown]
        for index, utterance in enumerate(results.utterances):
            values = [c[index][0] / c[index][1] if index in c else None for c in columns]
            rows.append([system, utterance.id, utterance.speaker, *values])
    return Table("Utterances", ["system", "id", "speaker", *(m.label for m in shown)], rows)
