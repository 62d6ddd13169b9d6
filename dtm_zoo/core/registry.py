"""Parts by name: selectors, judges, sources and losses."""

from collections.abc import Callable

from dtm_zoo.core.errors import InputError, nearest


class Registry[T](dict[str, T]):
    """A dict of named parts, in the order of their registration.

    Args:
        kind: What a part is called in errors.
        parts: The first entries.

    Example:
        >>> losses = Registry[Callable]("loss")
        >>> losses.add("l1", abs)
        >>> losses["l1"](-2)
        2
    """

    def __init__(self, kind: str, parts: dict[str, T] | None = None) -> None:
        super().__init__(parts or {})
        self.kind = kind

    def __missing__(self, name: str) -> T:
        """Case, and `_` for `-`, do not matter. An unknown name is an InputError."""
        plain = str(name).lower().replace("_", "-")
        if plain in self:
            return self[plain]
        raise InputError(f"{name}: no such {self.kind}; the nearest is '{nearest(plain, self)}'")

    def add(self, name: str, part: T) -> None:
        """Register `part`. A name that is taken is an InputError."""
        if name in self:
            raise InputError(f"{name}: a {self.kind} needs a new name")
        self[name] = part

    def register(self, name: str) -> Callable[[T], T]:
        """`add`, as a decorator."""

        def decorate(part: T) -> T:
            self.add(name, part)
            return part

        return decorate
