"""The C library, from src/python/native. Its arguments.h says how a dict names fields."""

from collections.abc import Callable
from typing import Any

version: str
keys: dict[str, int]

def create(arguments: dict[str, Any], /) -> object: ...
def destroy(context: object, /) -> None: ...
def call(
    context: object, name: str, arguments: dict[str, Any], describe: Callable[[Any], Any] | None, /
) -> None:
    """Calls shardloss_NAME, and puts the numbers that it sets into `arguments`."""

def saved_size(rows: int, /) -> int: ...
def even_shard(total: int, rank: int, ranks: int, /) -> tuple[int, int] | None: ...
def prefer_huge_pages(address: int, size: int, /) -> None:
    """For memory that has not been written yet: it then takes far fewer page faults."""
