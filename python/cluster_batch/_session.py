"""What an executor and its views share: a bridge, its jobs, and a thread for each direction.

Futures are settled outside the lock, since their callbacks may submit more.
"""

import atexit
import functools
import itertools
import multiprocessing.util
import os
import queue
import sys
import threading
import traceback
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
#: Each job with tasks holds streams, of which a connection has 1,024. Further jobs wait here.
_STARTED_JOBS = 128
#: Beyond this many, idle jobs end. More work of their kind starts another.
_KEPT_JOBS = 32
_KEPT_CHECKS = 256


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
        #: Those that take more work, by their kind's key.
        self._current: dict[Hashable, Job] = {}
        self._started: dict[int, Job] = {}
        self._held_back: dict[int, Job] = {}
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
        if multiprocessing.parent_process():
            # Such a process ends without `atexit`.
            multiprocessing.util.Finalize(None, _finish_sessions, exitpriority=0)

    @property
    def is_inherited(self) -> bool:
        """Whether this is a forked process's copy."""
        return os.getpid() != self._process

    def disown(self) -> None:
        """Leaves all to the parent, whose threads did not come along, and may have had the lock."""
        self._bridge.disown()
        self._lock = threading.Condition(threading.Lock())
        self._jobs = {}

    def check(self, words: tuple[str, ...], items: Calls | Commands) -> int:
        """Raises ValueError for bad options, and gives how many such tasks can run at once."""
        key = words, items.columns
        with self._lock:
            self._require_open()
            # A callback cannot wait for its own thread. Its futures will have any error.
            if key in self._capacities or self._is_in_callback():
                return self._capacities.get(key, 0)
            job = self._open(Kind(words, key, items, 0), b"")
            self._close(job)
            self._lock.wait_for(lambda: job.has_ended)
            self._require_open()
            if job.problem:
                raise ValueError(job.problem)
            if len(self._capacities) >= _KEPT_CHECKS:
                del self._capacities[next(iter(self._capacities))]
            self._capacities[key] = job.capacity
            return job.capacity

    def capacity(self, kind: Kind) -> int:
        job = self._current.get(kind.key)
        return job.capacity if job else kind.capacity

    def submit(self, kind: Kind, setup: bytes, work: object) -> Future[Any]:
        future: Future[Any] = Future()
        with self._lock:
            self._require_open()
            job = self._current.get(kind.key)
            if job and job.has_ended:
                raise ClusterError(job.problem or "the job has ended")
            if job is None or job.setup is not setup:
                if job:
                    self._close(job)
                job = self._open(kind, setup)
                self._close_idle(_KEPT_JOBS - 1)
                self._current[kind.key] = job
            job.waiting.append((future, work))
            self._dispatch(job)
        return future

    def close_jobs(self, keys: Collection[Hashable]) -> None:
        """They end once their work is done."""
        with self._lock:
            for key in keys:
                if job := self._current.get(key):
                    self._close(job)

    def close(self, cancel_waiting: bool = False) -> None:
        with self._lock:
            self._is_closing = True
            jobs = list(self._jobs.values())
            unsent = [each for job in jobs if cancel_waiting for each in job.take_waiting()]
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

    def give_up(self, futures: Collection[Future[Any]] | None = None) -> None:
        """Cancels those that were sent, or all that were, if ever no node can run them."""
        with self._lock:
            for job in self._jobs.values():
                job.give_up(futures)
            stranded = {each for job in self._jobs.values() for each in job.take_stranded()}
        self.kill(stranded)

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

    def _is_in_callback(self) -> bool:
        return threading.current_thread() in (self._reader, self._sender)

    def _join(self) -> None:
        if not (self._is_in_callback() or self.is_inherited):
            # An interrupted `Thread.join` may take the thread for ended.
            with self._lock:
                self._lock.wait_for(lambda: self not in _sessions)
            self._reader.join()

    def _require_open(self) -> None:
        if self.is_inherited:
            raise RuntimeError("an executor does not survive a fork: make one in this process")
        if self._is_closing or _is_exiting:
            what = "interpreter shutdown" if _is_exiting else "shutdown"
            raise RuntimeError(f"cannot schedule new futures after {what}")
        if self._problem:
            raise ClusterError(self._problem)

    def _open(self, kind: Kind, setup: bytes) -> Job:
        fields = [number(kind.items.columns), setup, *map(os.fsencode, kind.words)]
        job = Job(next(self._numbers), kind.key, kind.items, setup, self.is_local)
        job.capacity = kind.capacity
        self._jobs[job.number] = job
        self._outbox.put(lambda: message(_bridge.OPEN, job.number, fields))
        return job

    def _close(self, job: Job) -> None:
        job.is_closing = True
        if self._current.get(job.key) is job:
            del self._current[job.key]
        self._dispatch(job)

    def _close_idle(self, kept: int) -> None:
        """The oldest go first."""
        for job in list(self._started.values()):
            if len(self._current) > kept and job.is_idle():
                self._close(job)

    def _dispatch(self, job: Job) -> None:
        if job.waiting and job.number not in self._started:
            has_room = len(self._started) < _STARTED_JOBS
            (self._started if has_room else self._held_back)[job.number] = job
            if not has_room:
                return
        for future, work in job.start_some():
            self._outbox.put((job, future, work))
        if job.is_closing and not (job.waiting or job.is_closed):
            job.is_closed = True
            self._outbox.put(lambda: message(_bridge.CLOSE, job.number))
        if len(self._current) > _KEPT_JOBS and job.is_idle():
            self._close_idle(_KEPT_JOBS)

    def _send(self) -> None:
        while self._send_batch():
            pass
        self._bridge.end_orders()

    def _send_batch(self) -> bool:
        """Waits for something to send, and says whether more may come."""
        pieces: list[bytes] = []
        functions: dict[object, bytes] = {}
        entry = self._outbox.get()
        # A later call must not get a function that was pickled before its globals last changed.
        for left in reversed(range(min(1 + self._outbox.qsize(), _BATCH_ITEMS))):
            if isinstance(entry, tuple):
                if self._add_item(*entry, functions, pieces):
                    break
            elif entry:
                pieces += entry()
            if entry is None or not left:
                break
            entry = self._outbox.get()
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
                job.note_end(future)
                self._dispatch(job)
            _finish(future.set_exception, error)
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
        elif reply.kind == _bridge.LACKS_NODE:
            job.lacks_node = reply.fields == [b"\1"]
            self.give_up(())
        else:
            self._end(job, _bridge.problem(reply))
        return True

    def _settle(self, job: Job, task: bytes, ending: bytes, stdout: bytes, stderr: bytes) -> None:
        with self._lock:
            # `cluster retry` may have made a task end a second time.
            future = job.sent.pop(int.from_bytes(task, "little"), None)
            if future is None:
                return
            job.note_end(future)
            self._dispatch(job)
        try:
            result = job.kind.result(ending, stdout, stderr)
        except BaseException as error:
            _finish(future.set_exception, error.with_traceback(None))
        else:
            _finish(future.set_result, result)

    def _end(self, job: Job, problem: str | None) -> None:
        with self._lock:
            job.has_ended, job.problem = True, problem
            del self._jobs[job.number]
            left = [each for each in job.take_waiting() if each.set_running_or_notify_cancel()]
            left += job.sent.values()
            job.sent.clear()
            self._started.pop(job.number, None)
            self._held_back.pop(job.number, None)
            while self._held_back and len(self._started) < _STARTED_JOBS:
                self._dispatch(self._held_back.pop(next(iter(self._held_back))))
            if self._is_closing and not self._jobs:
                self._outbox.put(None)
            self._lock.notify_all()
        for future in left:
            _finish(future.set_exception, self._error_for(job))

    def _error_for(self, job: Job) -> BaseException:
        if self._is_aborted:
            return CancelledError()
        return ClusterError(job.problem or "the job has ended without this task")


def _finish(setter: Callable[[Any], None], value: object) -> None:
    """A callback that exits must not end the thread that all other futures need."""
    try:
        setter(value)
    except BaseException:
        traceback.print_exc()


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


def _disown_sessions() -> None:
    while _sessions:
        _sessions.pop().disown()


os.register_at_fork(after_in_child=_disown_sessions)
