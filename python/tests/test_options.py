"""Keywords, views, files and shell commands."""

import datetime
import os
from pathlib import Path

import pytest
from harness import listed

from cluster_batch import Executor, TaskError


@pytest.mark.parametrize(
    ("options", "words"),
    [({"mem": "lots"}, "--mem"), ({"memory": 1}, "--memory"), ({"detach": True}, "command line")],
)
def test_a_bad_keyword_is_refused_at_once(options: dict[str, object], words: str) -> None:
    with pytest.raises(ValueError, match=words):
        Executor(**options)  # type: ignore[arg-type]


def test_a_view_has_other_options_and_leaves_its_executor_open() -> None:
    def seen() -> list[str | None]:
        return [os.environ.get(name) for name in ("A", "CLUSTER_CPUS")]

    with Executor(env={"A": "a b"}, timeout=datetime.timedelta(minutes=1)) as pool:
        with pool.options(cpus=2, name="wide") as wide:
            future = wide.submit(seen)
        assert future.result(0) == ["a b", "2"]
        assert pool.submit(seen).result() == ["a b", "1"]
        assert pool.options(env=None).submit(seen).result() == [None, "1"]
    assert listed("status", "wide")[0]["state"] == "succeeded"


def test_files_are_in_place_when_a_future_is_done(pool: Executor, sandbox: Path) -> None:
    def join(path: Path) -> None:
        Path(f"{path}.out").write_text(path.read_text() + Path("common").read_text())

    paths = [Path("near"), sandbox / "far"]
    for path in [*paths, Path("common")]:
        path.write_text(path.name)
    view = pool.options(inputs="{1}", outputs="{1}.out", shared=["common"])
    for path in paths:
        view.submit(join, path).result()
        assert Path(f"{path}.out").read_text() == path.name + "common"
    with pytest.raises(TaskError, match="absent"):
        view.submit(join, Path("absent")).result()
    with pytest.raises(TaskError, match="missing output"):
        view.submit(str, "near").result()


def test_shell_gives_completed_processes(pool: Executor) -> None:
    done = [each.result() for each in pool.shell("echo {}; echo no >&2; exit 3", ["$x y", 2])]
    assert [(each.returncode, each.stdout, each.stderr) for each in done] == [
        (3, b"$x y\n", b"no\n"),
        (3, b"2\n", b"no\n"),
    ]
    [swapped] = pool.shell("echo {2} {1}", [("a", "b")], text=True)
    assert (swapped.result().args, swapped.result().stdout) == ("echo b a", "b a\n")
    assert pool.shell("kill -9 $$ # {}", [1])[0].result().returncode == -9
    with pytest.raises(TaskError, match="timed out"):
        pool.options(timeout=0.1).shell("sleep", [99])[0].result()


def test_a_new_view_has_shared_files_as_they_are_now(pool: Executor) -> None:
    Path("folder").mkdir()
    for text in ("1", "22", "333"):
        Path("folder/common").write_text(text)
        view = pool.options(shared="folder")
        assert view.submit(Path("folder/common").read_text).result() == text
        assert view.shell("cat {}", ["folder/common"], text=True)[0].result().stdout == text
