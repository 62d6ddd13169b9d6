"""Hub cards from the templates in hub/templates."""

import re
from functools import cache
from typing import Any

import jinja2
import yaml

from dtm_zoo.core.files import HUB, public_name


class Verbatim(str):
    """Text that is already safe in Markdown."""


def _as_text(value: object) -> str:
    if isinstance(value, Verbatim):
        return value
    line = " ".join(str(value).split())
    return re.sub(r"[\\`*\[\]<>|&#~$]|(?<!\w)_|_(?!\w)|:(?=//)", r"\\\g<0>", line)


def _code_block(text: str) -> Verbatim:
    return Verbatim("\n".join(f"    {line}" for line in text.splitlines()))


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(HUB / "templates"),
        finalize=_as_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"code_block": _code_block, "public_name": public_name}
    return environment


def render_card(template: str, metadata: dict[str, Any], **values: Any) -> str:
    """YAML metadata, then Markdown in which every value stays text."""
    body = _environment().get_template(template).render(**values)
    return f"---\n{yaml.safe_dump(metadata, sort_keys=False)}---\n\n{body}"
