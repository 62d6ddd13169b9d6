"""The layers, the wheel, and the code in the docs."""

import ast
import os
import re
import runpy
import shlex
import shutil
import sys
import sysconfig

import pytest
import typer
from support import ROOT, SAMPLES, cli, run

from dtm_zoo.cli import app

LAYERS = [
    "core",
    "audio tokens report",
    "selectors nn",
    "pretrained",
    "codecs",
    "corpus",
    "lm",
    "training evaluation boundaries asr speed",
    "study",
    "cli integrations datasets __main__ __init__",
]
JOBS = LAYERS[7].split()
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PYTHON_PAGES = [page for page in PAGES if "```python" in page.read_text()]


def test_a_layer_imports_only_those_above_it():
    depth = {name: index for index, layer in enumerate(LAYERS) for name in layer.split()}
    for path in (ROOT / "dtm_zoo").rglob("*.py"):
        own = path.relative_to(ROOT / "dtm_zoo").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("dtm_zoo"):
                for name in node.module.split(".")[1:2] or [alias.name for alias in node.names]:
                    assert depth.get(name, len(LAYERS) - 1) <= depth[own], f"{path}: {name}"
                    assert name == own or not (name in JOBS and own in JOBS), f"{path}: {name}"


def test_the_wheel_works_outside_the_checkout(tmp_path):
    run(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, ROOT)
    (wheel,) = tmp_path.glob("*.whl")
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--target", tmp_path / "site", wheel)
    # -S leaves out the editable install; the dependencies come from the path alone.
    # The standard library goes first, since Resemblyzer installs an old `typing` module.
    paths = [str(tmp_path / "site"), *map(sysconfig.get_path, ("stdlib", "purelib"))]
    env = {"PYTHONPATH": os.pathsep.join(paths)}

    def installed(*arguments, **options):
        return run(
            sys.executable, "-S", "-m", "dtm_zoo", *arguments, env=env, cwd=tmp_path, **options
        )

    assert "tokens a second" in installed("demo").stdout
    assert "ffr-small, at a fixed rate" in (tmp_path / "demo" / "index.html").read_text()
    assert "1 tokenized" in installed("tokenize", "demo", "tokens").stdout
    assert "step 6, valid" in installed("train", "debug").stderr
    (tmp_path / "site" / "pyarrow.py").write_text("raise ModuleNotFoundError(name='pyarrow')")
    assert "pip install '.[corpus]'" in installed("tokenize", "demo", "more", status=1).stderr
    (tmp_path / "site" / "psutil.py").write_text("raise ModuleNotFoundError(name='psutil')")
    assert "pip install '.[bench]'" in installed("bench", status=1).stderr


@pytest.mark.parametrize("page", PYTHON_PAGES, ids=lambda page: page.name)
def test_the_docs_python_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(SAMPLES / "austen-0880.flac", "speech.flac")
    (tmp_path / "corpus").mkdir()
    shutil.copy("speech.flac", "corpus")
    cli("tokenize", "corpus", "tokens")
    names = {}
    for block in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
        exec(compile(block, page.name, "exec"), names)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_docs_commands_and_links_exist(page):
    text = page.read_text().replace("\\\n", " ")
    for line in re.findall(r"^ *dtm-zoo (.*)", text, re.MULTILINE):
        command, words = typer.main.get_command(app), shlex.split(line, comments=True)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        known = {name for option in command.params for name in option.opts + option.secondary_opts}
        assert {word for word in words if word.startswith("--")} <= known, line
    for link in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / link).exists(), link


def test_the_reference_is_up_to_date():
    page = runpy.run_path(str(ROOT / "docs" / "write_api.py"))["page"]()
    assert page == (ROOT / "docs" / "api.md").read_text(), "run python docs/write_api.py"
