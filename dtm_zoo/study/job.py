"""The utility half of the study, on the cuts that the boundary half made."""

from collections.abc import Sequence
from pathlib import Path

from dtm_zoo.asr.model import WEIGHTS, Transcriber
from dtm_zoo.boundaries.features import CachedEncoder
from dtm_zoo.boundaries.study import PAPER_ENCODERS, Run, Study
from dtm_zoo.codecs.merging.codec import MergingCodec
from dtm_zoo.codecs.zoo.catalog import parse_spec
from dtm_zoo.codecs.zoo.loading import load
from dtm_zoo.core.errors import InputError
from dtm_zoo.core.files import digest, public_name
from dtm_zoo.evaluation.judges import JudgeOptions, load_judges
from dtm_zoo.evaluation.summary import coverage_table
from dtm_zoo.pretrained.encoders import CODEC_GRID
from dtm_zoo.report.pages import Picture
from dtm_zoo.report.tables import Table
from dtm_zoo.study.conditions import Condition, Measurements, partition_conditions
from dtm_zoo.study.tables import FEWEST_POINTS, UtilityTables

PAPER_JUDGES = ("asr:openai/whisper-small", "pesq", "wavlm")


class UtilityJob:
    """Loads its models at once, so that what is missing shows before the long work."""

    def __init__(
        self,
        model: str,
        judges: Sequence[str] | None,
        transcriber: Path | None,
        options: JudgeOptions,
    ) -> None:
        full = load(model, device=options.device, dtype=options.dtype)
        if not isinstance(full, MergingCodec) or full.config.pooling != "mean":
            raise InputError(f"{model}: the tables need a codec of span means, such as mimi-merge")
        if full.space.frame_rate != 1 / CODEC_GRID.hop:
            raise InputError(f"{model}: the tables need {1 / CODEC_GRID.hop:g} frames a second")
        self.full, self.language = full, options.language
        self.q1 = MergingCodec(full.config.model_copy(update={"codebooks": 1}), full.backbone)
        self.q1.name, self.q1.precision = f"{full.name} with one codebook", full.precision
        self.judges, self.absent = load_judges(list(judges or PAPER_JUDGES), options)
        if not self.judges:
            raise InputError(f"no judge could be loaded: {'; '.join(self.absent.values())}")
        self.transcriber = None
        if transcriber:
            reader = Transcriber.load(transcriber, self.q1, options.device)
            settings = reader.info.config.model_dump_json()
            self.transcriber = reader, digest((transcriber / WEIGHTS).read_bytes(), settings)
        else:
            self.absent["transcriber WER"] = "no --transcriber was given"

    def order_encoders(self, names: Sequence[str]) -> list[str]:
        """Put first the encoder on whose features the transcriber's training tokens were cut.

        The tables use the first encoder's cuts, and a transcriber misreads cuts of another kind.
        """
        if not self.transcriber:
            return list(names)
        config, options = self.full.config, parse_spec(self.transcriber[0].info.codec)[1]
        backbone = config.weights if config.backbone == "mimi" else PAPER_ENCODERS[0]
        wanted = options.get("features", config.features or backbone)
        first = next((name for name in names if public_name(name) == public_name(wanted)), wanted)
        return list(dict.fromkeys([first, *names]))

    def run(
        self, study: Study, encoder: CachedEncoder, out: Path, jobs: int
    ) -> list[Table | Picture]:
        """q1:8 at every rate, and q1 at the first."""
        by_rate: dict[float, list[Run]] = {}
        for run in study.selectors:
            if run.encoder == encoder.name:
                by_rate.setdefault(run.segmenter.rate, []).append(run)
        first, groups = next(iter(by_rate.values())), partition_conditions(study, encoder)
        if len(groups) < 2:
            study.absent["linguistic partitions"] = "they need words and phones for every utterance"
        conditions = [Condition.of(run) for runs in by_rate.values() for run in runs]
        conditions += [Condition.of(run, q1=True) for run in first]
        conditions += [condition for group in groups.values() for condition in group]

        measured = Measurements(study, conditions, self.full, self.q1, out / "utility")
        results = measured.judge(self.judges, jobs)
        if self.transcriber:
            measured.transcribe(*self.transcriber, self.language)
        tables = UtilityTables(measured)
        sections: list[Table | Picture] = [tables.scatter(first)]
        for runs in by_rate.values():
            sections += tables.selectors(runs)
            if len(runs) >= FEWEST_POINTS:
                sections.append(tables.correlations(runs))
            else:
                study.absent["correlations"] = f"they need {FEWEST_POINTS} selectors or more"
        study.faults += [("in the utility tables", cause) for cause in results.failures]
        sections += [tables.partitions(groups), coverage_table(results)]
        return [one for one in sections if isinstance(one, Picture) or one.rows]
