"""Recipes: YAML files over one base, with overlays and `key=value` overrides."""

from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import yaml

from dtm_zoo.core.errors import InputError
from dtm_zoo.core.files import RECIPES, read_lines

Tree = dict[str, Any]


def list_recipes() -> list[str]:
    return sorted(path.stem for path in RECIPES.glob("*.yaml") if path.stem != "base")


def recipe_name(recipe: str | Path) -> str:
    """`name+overlay+...`, with each file by its name alone."""
    return "+".join(Path(part).name.removesuffix(".yaml") for part in _parts(recipe))


def _parts(recipe: str | Path) -> list[str]:
    return [str(recipe)] if Path(recipe).is_file() else str(recipe).split("+")


def _merge(base: Tree, overlay: Tree) -> Tree:
    merged = dict(base)
    for key, value in overlay.items():
        both = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = _merge(base[key], value) if both else value
    return merged


def _parse(text: str, origin: object) -> Any:
    try:
        return yaml.safe_load(text)
    except yaml.YAMLError as error:
        raise InputError(f"{origin}: not valid YAML: {' '.join(str(error).split())}") from None


def _read(name: str, folder: Path, seen: tuple[Path, ...] = ()) -> Tree:
    bundled = {path.stem: path for path in RECIPES.rglob("*.yaml")}
    path = bundled.get(name, folder / name).resolve()
    if not path.is_file():
        (nearest,) = get_close_matches(name, bundled, n=1, cutoff=0)
        raise InputError(f"{name}: no such recipe or file; the nearest recipe is '{nearest}'")
    if path in seen:
        raise InputError(f"{path}: the recipe is its own base")
    tree = _parse("".join(read_lines(path)), path) or {}
    if not isinstance(tree, dict):
        raise InputError(f"{path}: a recipe is a mapping of sections, such as 'model:'")
    if "base" not in tree:
        return tree
    base = _read(str(tree.pop("base")), path.parent, (*seen, path))
    return _merge(base, tree)


def read_recipe(recipe: str | Path, overrides: Sequence[str] = ()) -> Tree:
    """Resolve `name`, `file.yaml` or `name+overlay+...`, then `section.key=value` overrides."""
    tree = _read("base", RECIPES)
    for name in _parts(recipe):
        tree = _merge(tree, _read(name, Path()))
    return override(tree, overrides)


def override(tree: Tree, overrides: Sequence[str]) -> Tree:
    for setting in overrides:
        keys, equals, text = setting.partition("=")
        if not equals:
            raise InputError(f"{setting}: an override is key=value, as in train.steps=1000")
        value = _parse(text, setting)
        for key in reversed(keys.strip().split(".")):
            value = {key: value}
        tree = _merge(tree, value)
    return tree


def differences(old: Any, new: Any, key: str = "") -> Iterator[str]:
    """`key: old -> new` for each leaf that differs."""
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            yield from differences(old.get(name), new.get(name), f"{key}.{name}".lstrip("."))
    elif old != new:
        yield f"{key}: {old} -> {new}"
