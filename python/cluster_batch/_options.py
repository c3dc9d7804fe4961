"""Spells keywords as the options of `cluster submit`, which is what checks them."""

import contextlib
import datetime
import glob
import os
from collections.abc import Iterable, Iterator, Mapping

_FLAGS = {"inputs": "in", "outputs": "out", "logs": "log"}


def words(options: Mapping[str, object]) -> tuple[str, ...]:
    if "command" in options:
        raise ValueError("a command is no option: give it to shell()")
    return tuple(
        word
        for name, value in sorted(options.items())
        for word in _spell("--" + _FLAGS.get(name, name.replace("_", "-")), value)
    )


def has_placeholders(options: Mapping[str, object]) -> bool:
    return any("{" in word for word in words({name: options.get(name) for name in _FLAGS}))


def shared_version(options: Mapping[str, object]) -> int:
    """Changes with the shared files, which a job reads only once."""
    paths = [word.removeprefix("=") for word in _spell("", options.get("shared"))]
    matches = [match for path in paths for match in (path, *glob.glob(path, recursive=True))]
    return hash(frozenset(version for match in matches for version in _versions(match)))


def _versions(path: str) -> Iterator[tuple[str, int, int, int]]:
    below = (os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names)
    for each in (path, *below):
        with contextlib.suppress(OSError):
            found = os.stat(each)
            yield each, found.st_ino, found.st_size, found.st_ctime_ns


def _spell(flag: str, value: object) -> list[str]:
    if value is None or isinstance(value, bool):
        return [flag] if value else []
    if isinstance(value, Mapping):
        return [f"{flag}={name}={_text(entry)}" for name, entry in value.items()]
    if isinstance(value, Iterable) and not isinstance(value, str | bytes):
        return [f"{flag}={_text(entry)}" for entry in value]
    return [f"{flag}={_text(value)}"]


def _text(value: object) -> str:
    if isinstance(value, datetime.timedelta):
        return f"{value.total_seconds():f}"
    return os.fsdecode(value) if isinstance(value, bytes | os.PathLike) else str(value)


def frozen(options: Mapping[str, object]) -> dict[str, object]:
    """A copy that can be spelled more than once, even if it was given a generator."""

    def freeze(value: object) -> object:
        if isinstance(value, Mapping):
            return dict(value)
        is_list = isinstance(value, Iterable) and not isinstance(value, str | bytes)
        return list(value) if is_list else value  # type: ignore[call-overload]

    return {name: freeze(value) for name, value in options.items()}
