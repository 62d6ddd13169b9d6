"""Grouping work into batches of a bounded size."""

from collections.abc import Callable, Iterable, Iterator


def batches[Item](
    items: Iterable[Item], size: Callable[[Item], int], room: int
) -> Iterator[list[Item]]:
    """Consecutive items whose sizes add up to `room` at most; a larger item goes alone."""
    batch: list[Item] = []
    left = room
    for item in items:
        if batch and size(item) > left:
            yield batch
            batch, left = [], room
        batch.append(item)
        left -= size(item)
    if batch:
        yield batch
