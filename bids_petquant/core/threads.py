"""Threads for compiled kernels, which release the GIL.

Work is cut into pieces that do not depend on the number of threads, so results do not either.
Plain threads that end with the call are safe to fork after, unlike OpenMP's.
"""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from itertools import islice
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from bids_petquant.core.resources import available_cpus

Item = TypeVar("Item")
Result = TypeVar("Result")

_count: int | None = None


def set_thread_count(count: int | None) -> None:
    """Limit the threads of this process; None means every CPU that it may use."""
    global _count
    _count = count


def thread_count() -> int:
    """The number of threads that one call may use."""
    return _count or available_cpus()


def map_threads(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Apply `function` to each item on a pool of threads, keeping the order."""
    items = list(items)
    workers = min(thread_count(), len(items)) if len(items) > 1 else 1
    if workers == 1:
        return [function(item) for item in items]
    with ThreadPoolExecutor(workers) as pool:
        return list(pool.map(function, items))


def map_chunks(function: Callable[[slice], Result], length: int, size: int = 8192) -> list[Result]:
    """Apply `function` to consecutive slices of ``range(length)``, on a pool of threads."""
    return map_threads(function, (slice(i, min(i + size, length)) for i in range(0, length, size)))


def ahead(items: Iterator[Item]) -> Iterator[Item]:
    """The same items, each made on another thread while the one before it is used."""
    if thread_count() == 1:
        yield from items
        return
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(lambda: list(islice(items, 1)))
        while made := coming.result():
            coming = pool.submit(lambda: list(islice(items, 1)))
            yield made[0]


def single_threaded_blas() -> AbstractContextManager[Any]:
    """Keeps BLAS from starting threads of its own under ours."""
    return _blas().limit(limits=1, user_api="blas")


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController()
