"""One job's futures, and how many of them may be with the cluster.

A future runs from the moment that its item is sent. Only enough are sent to keep the nodes busy,
so the rest can be cancelled at once, with the certainty that they never started.
"""

import time
from collections import deque
from collections.abc import Hashable, Iterator
from concurrent.futures import Future
from typing import Any

from ._calls import Calls, Commands

#: Tasks that ended in this period or the one before each make room for one more.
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
        self.task_count = 0
        self.is_closing = False
        self.is_closed = False
        self.has_ended = False
        #: Why it ended, unless that was in good order.
        self.problem: str | None = None
        self._extra = 0 if is_local else _WAITING_FOR_NODES
        self._running = 0
        self._period = 0
        self._ended_lately = [0, 0]

    def start_some(self) -> Iterator[tuple[Future[Any], Any]]:
        if self.waiting:
            self._advance_period()
        room = 2 * max(self.capacity, 1) + self._extra + sum(self._ended_lately)
        while self.waiting and self._running < room:
            future, work = self.waiting.popleft()
            if future.set_running_or_notify_cancel():
                self._running += 1
                yield future, work

    def is_idle(self) -> bool:
        """Whether it is open only for work that may yet come."""
        return not (self.waiting or self._running or self.is_closing)

    def note_end(self) -> None:
        self._advance_period()
        self._running -= 1
        self._ended_lately[1] += 1

    def _advance_period(self) -> None:
        period = int(time.monotonic() / _PERIOD_SECONDS)
        if period != self._period:
            self._ended_lately = [self._ended_lately[1] if period == self._period + 1 else 0, 0]
            self._period = period
