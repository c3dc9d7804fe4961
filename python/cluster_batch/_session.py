"""What an executor and its views share: a bridge, its jobs, and a thread for each direction.

Futures are settled outside the lock, since their callbacks may submit more.
"""

import atexit
import functools
import itertools
import os
import queue
import sys
import threading
from collections.abc import Callable, Collection, Hashable
from concurrent.futures import CancelledError, Future
from typing import Any, NamedTuple

from . import _bridge
from ._bridge import Bridge, message, number
from ._calls import Calls, Commands
from ._errors import ClusterError
from ._job import Job

#: A batch is written once it has this many items, or at once if one of them is large.
_BATCH_ITEMS = 256


class Kind(NamedTuple):
    """What decides the job that some work goes to."""

    #: As they would follow `cluster submit`.
    words: tuple[str, ...]
    #: The same for all that may share a job.
    key: Hashable
    items: Calls | Commands
    capacity: int


#: An item to encode, or else something to do that gives a message; None to end.
_Outgoing = tuple[Job, Future[Any], Any] | Callable[[], list[bytes]] | None

_sessions: set["Session"] = set()
_is_exiting = False


class Session:
    def __init__(self, local: bool) -> None:
        self._bridge = Bridge(local)
        self.is_local = self._bridge.is_local
        self._process = os.getpid()
        self._lock = threading.Condition(threading.Lock())
        self._numbers = itertools.count(1)
        self._jobs: dict[int, Job] = {}
        self._current: dict[Hashable, Job] = {}
        self._capacities: dict[Hashable, int] = {}
        self._outbox: queue.SimpleQueue[_Outgoing] = queue.SimpleQueue()
        self._is_closing = False
        self._is_aborted = False
        self._problem: str | None = None
        self._sender = threading.Thread(target=self._send, name="cluster-sender", daemon=True)
        self._reader = threading.Thread(target=self._read, name="cluster-reader", daemon=True)
        self._sender.start()
        self._reader.start()
        _sessions.add(self)

    def check(self, words: tuple[str, ...], items: Calls | Commands) -> int:
        """Raises ValueError for bad options, and gives how many such tasks can run at once."""
        key = words, items.columns
        with self._lock:
            self._require_open()
            # A callback cannot wait for its own thread. Its futures will have any error.
            if key in self._capacities or threading.current_thread() is self._reader:
                return self._capacities.get(key, 0)
            job = self._open(Kind(words, key, items, 0), b"")
            self._close(job)
            self._lock.wait_for(lambda: job.has_ended)
            self._require_open()
            if job.problem:
                raise ValueError(job.problem)
            self._capacities[key] = job.capacity
            return job.capacity

    def capacity(self, kind: Kind) -> int:
        job = self._current.get(kind.key)
        return job.capacity if job else kind.capacity

    def submit(self, kind: Kind, setup: bytes, work: object) -> Future[Any]:
        future: Future[Any] = Future()
        if os.getpid() != self._process:
            raise RuntimeError("an executor does not survive a fork: make one in this process")
        with self._lock:
            self._require_open()
            job = self._current.get(kind.key)
            if job and job.has_ended:
                raise ClusterError(job.problem or "the job has ended")
            if job is None or job.setup is not setup:
                if job:
                    self._close(job)
                job = self._current[kind.key] = self._open(kind, setup)
            job.waiting.append((future, work))
            self._dispatch(job)
        return future

    def close(self, cancel_waiting: bool = False) -> None:
        with self._lock:
            self._is_closing = True
            jobs = list(self._jobs.values())
            unsent = [each for job in jobs if cancel_waiting for each in _take_waiting(job)]
            for job in jobs:
                self._close(job)
            if not jobs:
                self._outbox.put(None)
        for future in unsent:
            future.cancel()
            future.set_running_or_notify_cancel()

    def close_later(self) -> None:
        """Safe in a finaliser, which may run in a thread that holds the lock."""

        def close() -> list[bytes]:
            self.close()
            return []

        if not self._is_closing:
            self._outbox.put(close)

    def kill(self, futures: Collection[Future[Any]]) -> None:
        """Ends the tasks of those that run."""

        def order(job: Job) -> list[bytes]:
            with self._lock:
                tasks = [number(task) for task, future in job.sent.items() if future in futures]
            return message(_bridge.KILL, job.number, tasks) if tasks else []

        with self._lock:
            for job in self._jobs.values():
                self._outbox.put(functools.partial(order, job))

    def abort(self) -> None:
        """Cancels everything, and returns once the cluster has."""
        self._is_aborted = True
        self.close(cancel_waiting=True)
        self._bridge.interrupt()
        self._join()

    def wait(self) -> None:
        try:
            self._join()
        except KeyboardInterrupt:
            self.abort()
            raise

    def _join(self) -> None:
        if threading.current_thread() not in (self._reader, self._sender):
            # An interrupted `Thread.join` may take the thread for ended.
            with self._lock:
                self._lock.wait_for(lambda: self not in _sessions)
            self._reader.join()

    def _require_open(self) -> None:
        if self._is_closing or _is_exiting:
            what = "interpreter shutdown" if _is_exiting else "shutdown"
            raise RuntimeError(f"cannot schedule new futures after {what}")
        if self._problem:
            raise ClusterError(self._problem)

    def _open(self, kind: Kind, setup: bytes) -> Job:
        job = Job(next(self._numbers), kind.items, setup, self.is_local)
        job.capacity = kind.capacity
        self._jobs[job.number] = job
        fields = [number(kind.items.columns), setup, *map(os.fsencode, kind.words)]
        self._outbox.put(lambda: message(_bridge.OPEN, job.number, fields))
        return job

    def _close(self, job: Job) -> None:
        job.is_closing = True
        self._dispatch(job)

    def _dispatch(self, job: Job) -> None:
        for future, work in job.start_some():
            self._outbox.put((job, future, work))
        if job.is_closing and not (job.waiting or job.is_closed):
            job.is_closed = True
            self._outbox.put(lambda: message(_bridge.CLOSE, job.number))

    def _send(self) -> None:
        while self._send_batch():
            pass
        self._bridge.end_orders()

    def _send_batch(self) -> bool:
        """Waits for something to send, and says whether more may come."""
        pieces: list[bytes] = []
        functions: dict[object, bytes] = {}
        for _ in range(_BATCH_ITEMS):
            entry = self._outbox.get()
            if isinstance(entry, tuple):
                if self._add_item(*entry, functions, pieces):
                    break
            elif entry:
                pieces += entry()
            if entry is None or self._outbox.empty():
                break
        self._bridge.send(pieces)
        return entry is not None

    def _add_item(
        self,
        job: Job,
        future: Future[Any],
        work: Any,
        functions: dict[object, bytes],
        pieces: list[bytes],
    ) -> bool:
        """Says whether it is large."""
        try:
            values, data, attachments = job.kind.item(work, functions)
            with self._lock:
                if job.has_ended:
                    raise self._error_for(job)
                job.task_count += 1
                job.sent[job.task_count] = future
        except BaseException as error:
            with self._lock:
                job.note_end()
                self._dispatch(job)
            future.set_exception(error)
            return False
        fields = [number(len(values)), data, *values, *attachments]
        pieces += message(_bridge.ITEM, job.number, fields)
        return bool(attachments)

    def _read(self) -> None:
        try:
            while self._read_reply():
                pass
        except BaseException:
            self._bridge.interrupt()
            raise
        finally:
            status = self._bridge.wait()
            with self._lock:
                self._problem = f"`cluster bridge` has ended, with status {status}"
            for job in list(self._jobs.values()):
                self._end(job, self._problem)
            self._outbox.put(None)
            self._sender.join()
            with self._lock:
                _sessions.discard(self)
                self._lock.notify_all()

    def _read_reply(self) -> bool:
        reply = self._bridge.receive()
        if reply is None:
            return False
        job = self._jobs[reply.job]
        if reply.kind == _bridge.RESULT:
            self._settle(job, *reply.fields)
        elif reply.kind == _bridge.CAPACITY:
            with self._lock:
                job.capacity = int.from_bytes(reply.fields[0], "little")
                self._dispatch(job)
        else:
            self._end(job, _bridge.problem(reply))
        return True

    def _settle(self, job: Job, task: bytes, ending: bytes, stdout: bytes, stderr: bytes) -> None:
        with self._lock:
            # `cluster retry` may have made a task end a second time.
            future = job.sent.pop(int.from_bytes(task, "little"), None)
            if future is None:
                return
            job.note_end()
            self._dispatch(job)
        try:
            result = job.kind.result(ending, stdout, stderr)
        except BaseException as error:
            future.set_exception(error.with_traceback(None))
        else:
            future.set_result(result)

    def _end(self, job: Job, problem: str | None) -> None:
        with self._lock:
            job.has_ended, job.problem = True, problem
            del self._jobs[job.number]
            left = [each for each in _take_waiting(job) if each.set_running_or_notify_cancel()]
            left += job.sent.values()
            job.sent.clear()
            if self._is_closing and not self._jobs:
                self._outbox.put(None)
            self._lock.notify_all()
        for future in left:
            future.set_exception(self._error_for(job))

    def _error_for(self, job: Job) -> BaseException:
        if self._is_aborted:
            return CancelledError()
        return ClusterError(job.problem or "the job has ended without this task")


def _take_waiting(job: Job) -> list[Future[Any]]:
    futures = [future for future, _ in job.waiting]
    job.waiting.clear()
    return futures


@atexit.register
def _finish_sessions() -> None:
    global _is_exiting
    _is_exiting = True
    is_script = not hasattr(sys, "ps1")
    was_interrupted = is_script and isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)
    for session in list(_sessions):
        if was_interrupted:
            session.abort()
        else:
            session.close()
            session.wait()


os.register_at_fork(after_in_child=_sessions.clear)
