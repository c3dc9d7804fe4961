"""The first code on a node: gets to the right Python, and makes the job's modules importable.

It runs as `python -c SOURCE VERSION UV PACKAGE...`, and must be able to refuse in Python 3.6.
"""

import sys

if __name__ == "__main__":
    # A file in the working folder must not stand in for a module of Python's.
    sys.path[:] = [folder for folder in sys.path if folder]

import importlib.machinery
import json
import os
import zlib

VARIABLE = "CLUSTER_BATCH_BOOTSTRAP"
#: For this long, a job's other residents repeat a failure instead of trying again.
FAILURE_SECONDS = 60


class SentModules:
    """Imports from the sources that came with the job, before any that the node has."""

    def __init__(self, sources: "dict[str, tuple[str, bool, str]]") -> None:
        self.cluster_batch_sources = sources

    def find_spec(self, name: str, *_: object) -> "importlib.machinery.ModuleSpec | None":
        if name not in self.cluster_batch_sources:
            return None
        path, is_package, _source = self.cluster_batch_sources[name]
        spec = importlib.machinery.ModuleSpec(name, self, origin=path)  # type: ignore[arg-type]
        spec.has_location = True
        spec.submodule_search_locations = [os.path.dirname(path)] if is_package else None
        return spec

    def create_module(self, _: object) -> None:
        return None

    def exec_module(self, module: object) -> None:
        path, _, source = self.cluster_batch_sources[vars(module)["__spec__"].name]
        exec(compile(source, path, "exec", dont_inherit=True), vars(module))

    def get_source(self, name: str) -> str:
        return self.cluster_batch_sources[name][2]


def environment_with(version: str, uv: str, packages: "list[str]") -> str:
    """Gives the Python of an environment that has them, which one process builds for all."""
    import fcntl
    import hashlib
    import shutil
    import subprocess
    import time

    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    # Hosts that share a home may differ in all else.
    key = json.dumps([os.uname().nodename, sys.executable, version, sorted(packages)])
    folder = os.path.join(cache, "cluster-batch", hashlib.sha256(key.encode()).hexdigest()[:20])
    python, complete = os.path.join(folder, "bin", "python"), os.path.join(folder, "complete")
    os.makedirs(os.path.dirname(folder), exist_ok=True)
    # It also holds the job and the words of the last failure.
    with open(folder + ".lock", "a+", encoding="utf-8") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if os.path.exists(complete) and os.path.exists(python):
            return python
        lock.seek(0)
        job, _, failure = lock.read().partition("\n")
        is_recent = time.time() < os.fstat(lock.fileno()).st_mtime + FAILURE_SECONDS
        if job == os.environ["CLUSTER_JOB"] and is_recent:
            sys.exit(failure)
        program = shutil.which(uv) or shutil.which("uv")
        if not program:
            sys.exit("`packages` needs uv, which is not on this node's PATH")
        shutil.rmtree(folder, ignore_errors=True)
        base = sys.executable if own_version() == version else version
        making = ["venv", "--no-project", "--python", base, folder]
        for step in making, ["pip", "install", "--python", python, "--", *packages]:
            done = subprocess.run(
                [program, "--quiet", *step], stderr=subprocess.PIPE, errors="replace", check=False
            )
            if done.returncode:
                failure = f"cannot install {' '.join(packages)}:\n{done.stderr}"
                lock.truncate(0)
                lock.write(os.environ["CLUSTER_JOB"] + "\n" + failure)
                sys.exit(failure)
        open(complete, "w").close()
    return python


def own_version() -> str:
    return "{}.{}".format(*sys.version_info)


def main() -> None:
    version, uv, *packages = sys.argv[1:]
    if packages:
        python = environment_with(version, uv, packages)
        # They would put other packages before those that were asked for.
        os.environ.pop("PYTHONPATH", None)
        os.execv(python, [python, "-c", os.environ[VARIABLE], version, uv])
    if own_version() != version:
        sys.exit(
            f"calls from Python {version} need the same version, and {sys.executable} is "
            f"{own_version()}: name another with `python=`"
        )
    del os.environ[VARIABLE], sys.argv[1:]
    requests = os.fdopen(3, "rb")
    setup = requests.read(int.from_bytes(requests.read(4), "little"))
    path, sources = json.loads(zlib.decompress(setup))
    sys.path[:] = path or sys.path
    sys.meta_path.insert(0, SentModules(sources))

    from cluster_batch._resident import serve

    serve(requests, os.fdopen(4, "wb"))


if __name__ == "__main__":
    main()
