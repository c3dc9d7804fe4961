"""What a future raises, apart from the function's own exceptions."""

from concurrent.futures import BrokenExecutor


class ClusterError(BrokenExecutor):
    """The cluster is unreachable or refused, or the job was stopped."""


class TaskError(RuntimeError):
    """A task ended without an answer: it crashed, timed out or outgrew its memory."""

    def __init__(self, message: str, cause: str = "", node: str = "", stderr: bytes = b"") -> None:
        super().__init__(message)
        #: As in `cluster tasks --json`, such as `signalled`, `timed_out` or `out_of_memory`.
        self.cause = cause
        self.node = node
        self.stderr = stderr


class RemoteError(RuntimeError):
    """Stands for an exception that could not be sent back, and has its text."""


class RemoteTraceback(Exception):
    """The `__cause__` of a function's exception, which shows where on the node it was raised."""
