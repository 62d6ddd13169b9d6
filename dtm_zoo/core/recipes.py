"""Recipes: YAML files over one base, with overlays and `key=value` overrides."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from mergedeep import merge
from ruamel.yaml import YAML, YAMLError

from dtm_zoo.core.errors import InputError, nearest
from dtm_zoo.core.files import RECIPES, read_lines

Tree = dict[str, Any]


def list_recipes() -> list[str]:
    return sorted(path.stem for path in RECIPES.glob("*.yaml") if path.stem != "base")


def recipe_name(recipe: str | Path) -> str:
    """`name+overlay+...`, with each file by its name alone."""
    return "+".join(Path(part).name.removesuffix(".yaml") for part in _parts(recipe))


def _parts(recipe: str | Path) -> list[str]:
    return [str(recipe)] if Path(recipe).is_file() else str(recipe).split("+")


def _parse(text: str, origin: object) -> Any:
    """YAML 1.2, in which a repeated key is an error and nothing is interpolated."""
    try:
        return YAML(typ="safe", pure=True).load(text)
    except YAMLError as error:
        cause = " ".join(str(error).partition("To suppress")[0].split())
        raise InputError(f"{origin}: not valid YAML: {cause}") from None


def _layers(name: str, folder: Path, seen: tuple[Path, ...] = ()) -> list[Tree]:
    """A recipe's bases, then the recipe."""
    bundled = {path.stem: path for path in RECIPES.rglob("*.yaml")}
    path = bundled.get(name, folder / name).resolve()
    if not path.is_file():
        hint = f"the nearest recipe is '{nearest(name, bundled)}'"
        raise InputError(f"{name}: no such recipe or file; {hint}")
    if path in seen:
        raise InputError(f"{path}: the recipe is its own base")
    tree = _parse("".join(read_lines(path)), path) or {}
    if not isinstance(tree, dict):
        raise InputError(f"{path}: a recipe is a mapping of sections, such as 'model:'")
    base = tree.pop("base", None)
    return [*_layers(str(base), path.parent, (*seen, path)), tree] if base else [tree]


def read_recipe(recipe: str | Path, overrides: Sequence[str] = ()) -> Tree:
    """Resolve `name`, `file.yaml` or `name+overlay+...`, then `section.key=value` overrides."""
    layers = [layer for name in ["base", *_parts(recipe)] for layer in _layers(name, Path())]
    return override(merge({}, *layers), overrides)


def _overlay(setting: str) -> Tree:
    keys, equals, text = setting.partition("=")
    if not equals:
        raise InputError(f"{setting}: an override is key=value, as in train.steps=1000")
    # Anything but a word, a list, a mapping or a quotation is taken as typed, such as a path.
    value: Any = (
        _parse(text, setting) if re.fullmatch(r"""\s*([\w.+-]*|~|[\[{'"].*)\s*""", text) else text
    )
    for key in reversed(keys.strip().split(".")):
        value = {key: value}
    return value


def override(tree: Tree, overrides: Sequence[str]) -> Tree:
    """A copy of `tree` with `section.key=value` settings applied."""
    return merge({}, tree, *map(_overlay, overrides))


def differences(old: Any, new: Any, key: str = "") -> Iterator[str]:
    """`key: old -> new` for each leaf that differs."""
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            yield from differences(old.get(name), new.get(name), f"{key}.{name}".lstrip("."))
    elif old != new:
        yield f"{key}: {old} -> {new}"
