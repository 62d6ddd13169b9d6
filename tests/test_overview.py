"""The top-level help, and the version wherever it is stated."""

import re
import tomllib
from importlib.metadata import version

import typer
import yaml
from support import ROOT, cli

from dtm_zoo.cli import app, overview


def listed():
    """Each heading of the help, with the commands under it."""
    sections = re.findall(r"^(\S.*):\n((?: .*\n)+)", cli("--help").out, re.MULTILINE)
    return {job: re.findall(r"^  (\w\S*)", rows, re.MULTILINE) for job, rows in sections}


def test_every_command_is_listed_once_under_its_job():
    jobs = listed()
    names = [name for names in jobs.values() for name in names]
    assert sorted(names) == sorted(typer.main.get_command(app).commands)
    assert "train" in jobs["Train a codec"]


def test_the_table_may_lack_a_command_or_name_an_absent_one(monkeypatch):
    monkeypatch.setattr(overview, "JOBS", {"One": ["absent", "demo"], "Two": ["gone away"]})
    jobs = listed()
    assert jobs["One"] == ["demo"]
    assert "Two" not in jobs
    assert "train" in jobs["Other commands"]


def test_the_examples_parse():
    examples = re.findall(r"^ +dtm-zoo (.*)", cli("--help").out, re.MULTILINE)
    assert len(examples) >= 20
    for example in examples:
        command, words = typer.main.get_command(app), example.split()
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        assert not command.make_context("dtm-zoo", words).args, example


def test_the_version():
    assert cli("--version").out == f"dtm-zoo {version('dtm-zoo')}\n"
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert yaml.safe_load((ROOT / "CITATION.cff").read_text())["version"] == project["version"]
