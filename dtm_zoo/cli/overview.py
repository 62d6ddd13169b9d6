"""The top-level help: the commands grouped by job, with an example of each."""

from typing import Any

from typer.core import TyperGroup

JOBS = {
    "Encode and decode one clip": [
        "demo",
        "encode talk.m4a talk.dtm",
        "decode talk.dtm talk.wav",
        "info talk.dtm",
    ],
    "Choose and serve a model": [
        "models",
        "onnx vfr-ple-small exported",
        "bench --model vfr-ple-small",
    ],
    "Tokenize a corpus": [
        "tokenize my-speech tokens",
        "verify tokens",
        "kaldi tokens data/train_tokens",
        "publish tokens my-org/my-tokens",
    ],
    "Train a codec": [
        "prepare data dev-clean",
        "cache my-speech data/mine.cache",
        "train vfr-ple-small --data data/mine.cache --valid my-dev",
        "export exp/mine my-model --dev my-dev",
    ],
    "Score a codec": [
        "evaluate my-test scores --model vfr-ple-small",
        "readability my-speech my-test --model vfr-ple-small",
        "probe train.csv test.csv",
        "mushra my-test listening --model vfr-ple-small",
    ],
    "Study where tokens begin and end": [
        "align my-test alignments",
        "boundaries my-test study --dev my-dev",
        "q1 my-speech q1",
        "asr train transcriber --data q1",
    ],
}
"""For each job, an example of each of its commands."""


class Overview(TyperGroup):
    """Lists the commands as `JOBS` groups them, and any others last."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        left = {name: command for name, command in self.commands.items() if not command.hidden}
        width = max(map(len, left))
        groups = [(job, {line.split()[0]: line for line in lines}) for job, lines in JOBS.items()]
        for job, examples in [*groups, ("Other commands", dict.fromkeys(left, ""))]:
            if not (names := [name for name in examples if name in left]):
                continue
            with formatter.section(job):
                for name in names:
                    summary = left.pop(name).get_short_help_str(limit=200)
                    formatter.write_dl([(name.ljust(width), summary)])
                    if examples[name]:  # Never wrapped, so that it can be copied.
                        formatter.write(f"{'':{width + 6}}dtm-zoo {examples[name]}\n")
