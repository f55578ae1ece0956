"""Worker processes that may die, as under the out-of-memory killer, without stopping the others."""

import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any, Literal, NamedTuple

from bids_petquant.core.threads import set_thread_count

Notify = Callable[[str], None]


@dataclass(frozen=True, eq=False)
class Task:
    """Runs as ``function(notify, *arguments)``."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    memory: float = 0.0
    """The bytes that it is expected to need."""


class Event(NamedTuple):
    task: Task
    kind: Literal["progress", "done", "died"]
    value: Any
    """What the task told or returned, or its process's exit code."""


class _Worker(NamedTuple):
    process: BaseProcess
    connection: Connection


class Pool:
    """Runs `queue`, to which tasks may be added meanwhile, within a number of CPUs and bytes."""

    def __init__(self, workers: int, threads: int, memory: float) -> None:
        self.queue: deque[Task] = deque()
        self._limits = workers, threads, memory
        self._idle: list[_Worker] = []
        self._busy: dict[_Worker, Task] = {}

    def events(self) -> Iterator[Event]:
        try:
            while self.queue or self._busy:
                self._start_tasks()
                ready = wait([worker.connection for worker in self._busy])
                for worker in [worker for worker in self._busy if worker.connection in ready]:
                    yield self._receive(worker)
        finally:
            for worker in (*self._idle, *self._busy):
                worker.process.kill()
                worker.process.join()

    def _start_tasks(self) -> None:
        workers, threads, memory = self._limits
        while self.queue and len(self._busy) < workers:
            claimed = sum(task.memory for task in self._busy.values())
            if self._busy and claimed + self.queue[0].memory > memory:
                return
            self._idle = [worker for worker in self._idle if worker.process.is_alive()]
            worker = self._idle.pop() if self._idle else _spawn(threads)
            task = self._busy[worker] = self.queue.popleft()
            with suppress(OSError):  # a dead worker is noticed when it is next heard
                worker.connection.send(task)

    def _receive(self, worker: _Worker) -> Event:
        try:
            kind, value = worker.connection.recv()
        except (EOFError, OSError):
            worker.process.join()
            return Event(self._busy.pop(worker), "died", worker.process.exitcode)
        if kind == "progress":
            return Event(self._busy[worker], kind, value)
        self._idle.append(worker)
        return Event(self._busy.pop(worker), kind, value)


def _spawn(threads: int) -> _Worker:
    # Forking inherits what is imported, and is safe because the parent starts no threads.
    context: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_serve, args=(theirs, threads, os.getpid()), daemon=True)
    process.start()
    theirs.close()
    return _Worker(process, ours)


def _serve(connection: Connection, threads: int, parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_follow, args=(parent,), daemon=True).start()
    set_thread_count(threads)
    with suppress(EOFError, ConnectionError):
        while True:
            task = connection.recv()
            result = task.function(
                lambda text: connection.send(("progress", text)), *task.arguments
            )
            connection.send(("done", result))


def _follow(parent: int) -> None:
    """End with the parent, even if it is killed outright."""
    while os.getppid() == parent:
        threading.Event().wait(0.1)
    os._exit(1)
