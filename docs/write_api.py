"""Write docs/api.md from the docstrings of the public names: python docs/write_api.py"""

import inspect
import re
import textwrap
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

MODULES: dict[str, list[str] | None] = {
    "dtm_zoo": None,
    "dtm_zoo.codecs.base": ["Codec"],
    "dtm_zoo.codecs.streams": ["StreamEncoder", "StreamDecoder"],
    "dtm_zoo.codecs.dtm.onnx": ["export_onnx"],
    "dtm_zoo.tokens.batch": ["TokenBatch", "Features"],
    "dtm_zoo.audio": None,
    "dtm_zoo.datasets": None,
    "dtm_zoo.corpus": None,
    "dtm_zoo.lm": None,
    "dtm_zoo.selectors": None,
    "dtm_zoo.boundaries": None,
    "dtm_zoo.evaluation.judges": None,
    "dtm_zoo.training.losses": ["register_loss", "Comparison"],
}
"""The names of each module, or None for its `__all__`."""


def _signature(item: Any) -> str:
    """Without types, whose spelling differs between versions of Python and the libraries."""
    try:
        signature = inspect.signature(item)
    except ValueError:
        return ""
    kept = [p for p in signature.parameters.values() if p.name not in ("self", "cls")]
    return str(inspect.Signature([p.replace(annotation=p.empty) for p in kept]))


def _section(match: re.Match[str]) -> str:
    title, body = match[1], textwrap.dedent(match[2]).strip()
    if title == "Example":
        return f"```pycon\n{body}\n```\n"
    if title == "Returns":
        return f"Returns: {body}\n"
    return f"{title}:\n\n" + re.sub(r"^([\w*][\w*, ]*):", r"- `\1`:", body, flags=re.M) + "\n"


def _entry(heading: str, item: Any) -> str:
    text = (inspect.getdoc(item) or "") + "\n"
    sections = r"^(Args|Attributes|Returns|Yields|Raises|Example):\n((?:    .*\n)+)"
    return f"{heading}\n\n{re.sub(sections, _section, text, flags=re.M)}"


def _entries(name: str, item: Any) -> Iterator[str]:
    yield _entry(f"### `{name}{_signature(item)}`", item)
    for key, member in vars(item).items() if inspect.isclass(item) else ():
        member = getattr(member, "__func__", member)
        is_property = isinstance(member, property)
        if (
            not key.startswith("_")
            and (is_property or inspect.isfunction(member))
            and member.__doc__
        ):
            call = "" if is_property else _signature(member)
            yield _entry(f"#### `{name}.{key}{call}`", member)


def page() -> str:
    parts = [
        "# Python reference\n\n`python docs/write_api.py` makes this page from the docstrings.\n"
    ]
    seen = set()
    for path, names in MODULES.items():
        module = import_module(path)
        parts.append(f"## `{path}`\n")
        for name in names or module.__all__:
            item = getattr(module, name)
            ours = getattr(item, "__module__", "").startswith("dtm_zoo")
            if ours and callable(item) and item not in seen:
                seen.add(item)
                parts += _entries(name, item)
    return "\n".join(parts)


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(page(), encoding="utf-8")
