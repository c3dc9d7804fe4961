"""One job's futures, and how many of them may be with the cluster.

A future runs from the moment that its item is sent. Only enough are sent to keep the nodes busy,
so the rest can be cancelled at once, with the certainty that they never started.
"""

import functools
import time
import types
from collections import deque
from collections.abc import Container, Hashable, Iterator
from concurrent.futures import Future
from typing import Any

from ._calls import Call, Calls, Commands

#: Calls that ended in this period or the one before each make room for one of the same function.
_PERIOD_SECONDS = 0.1
#: On a fleet these wait beyond its capacity, which shows that more nodes would be of use.
_WAITING_FOR_NODES = 256


class Job:
    """Its session's lock guards it."""

    def __init__(
        self, number: int, key: Hashable, kind: Calls | Commands, setup: bytes, is_local: bool
    ) -> None:
        self.number, self.key, self.kind, self.setup = number, key, kind, setup
        #: How many tasks can run at once.
        self.capacity = 0
        self.waiting: deque[tuple[Future[Any], Any]] = deque()
        #: By task number.
        self.sent: dict[int, Future[Any]] = {}
        #: Whether none of its tasks runs, and no node could run them.
        self.lacks_node = False
        #: Sent futures that a shutdown would have cancelled. They are once it lacks a node.
        self._unwanted: set[Future[Any]] = set()
        self.task_count = 0
        self.is_closing = False
        self.is_closed = False
        self.has_ended = False
        #: Why it ended, unless that was in good order.
        self.problem: str | None = None
        self._extra = 0 if is_local else _WAITING_FOR_NODES
        #: What each running future calls.
        self._running: dict[Future[Any], Hashable] = {}
        self._period = 0
        self._ended_before: dict[Hashable, int] = {}
        self._ended_lately: dict[Hashable, int] = {}

    def start_some(self) -> Iterator[tuple[Future[Any], Any]]:
        if self.waiting:
            self._advance_period()
        room = 2 * max(self.capacity, 1) + self._extra
        while self.waiting:
            future, work = self.waiting[0]
            code = _code_of(work.function) if isinstance(work, Call) else None
            earned = self._ended_before.get(code, 0) + self._ended_lately.get(code, 0)
            if len(self._running) >= room + earned:
                return
            self.waiting.popleft()
            if future.set_running_or_notify_cancel():
                self._running[future] = code
                yield future, work

    def take_waiting(self) -> list[Future[Any]]:
        futures = [future for future, _ in self.waiting]
        self.waiting.clear()
        return futures

    def give_up(self, futures: Container[Future[Any]] | None) -> None:
        """None stands for all."""
        self._unwanted.update(each for each in self._running if futures is None or each in futures)

    def take_stranded(self) -> set[Future[Any]]:
        if not self.lacks_node:
            return set()
        stranded, self._unwanted = self._unwanted, set()
        return stranded

    def is_idle(self) -> bool:
        """Whether it is open only for work that may yet come."""
        return not (self.waiting or self._running or self.is_closing)

    def note_end(self, future: Future[Any]) -> None:
        self._advance_period()
        code = self._running.pop(future)
        self._ended_lately[code] = self._ended_lately.get(code, 0) + 1

    def _advance_period(self) -> None:
        period = int(time.monotonic() / _PERIOD_SECONDS)
        if period != self._period:
            self._ended_before = self._ended_lately if period == self._period + 1 else {}
            self._ended_lately, self._period = {}, period


def _code_of(function: object) -> Hashable:
    """The same for all closures, partials and bound methods of one function."""
    if isinstance(function, types.FunctionType):
        return id(function.__code__)
    if isinstance(function, functools.partial):
        return _code_of(function.func)
    if isinstance(function, types.MethodType):
        return _code_of(function.__func__)
    if isinstance(function, types.BuiltinFunctionType | type):
        return function.__qualname__
    return id(type(function))
