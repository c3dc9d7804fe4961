"""Finds the user's own modules, whose source goes to the nodes with the job."""

import ast
import functools
import importlib.util
import os
import site
import sys
import sysconfig
import tokenize
import warnings
from collections.abc import Iterator
from importlib.machinery import ModuleSpec

#: For each module: its path, whether it is a package, and its source.
Sources = dict[str, tuple[str, bool, str]]

_ALWAYS = ("cloudpickle", "cluster_batch")


class OwnModules:
    """Those that are imported, or that their source or the script's would import, and that are
    neither part of Python nor installed."""

    def __init__(self) -> None:
        self._module_count = 0
        self._seen = {"__main__", "__mp_main__", "sitecustomize", "usercustomize"}
        # On a node, those that were sent there have no files.
        sent = (getattr(finder, "cluster_batch_sources", {}) for finder in sys.meta_path)
        self.sources: Sources = {name: entry for each in sent for name, entry in each.items()}
        self._seen.update(name.partition(".")[0] for name in self.sources)
        script = getattr(sys.modules["__main__"], "__file__", None)
        self._wanted = [*_ALWAYS, *_imports(_read(script) or "" if script else "")]

    def refresh(self) -> bool:
        """Says whether there are more than before. Each is read once."""
        if len(sys.modules) == self._module_count:
            return False
        before, self._module_count = len(self.sources), len(sys.modules)
        self._wanted += (name.partition(".")[0] for name in list(sys.modules))
        while self._wanted:
            name = self._wanted.pop()
            if name not in self._seen and (spec := _find(name)):
                self._seen.add(name)
                self._add(name, spec)
        return len(self.sources) > before

    def _add(self, top: str, spec: ModuleSpec) -> None:
        folders, places = list(spec.submodule_search_locations or ()), _places(spec)
        if not (top in _ALWAYS or all(map(_is_own, places))):
            return
        files = [each for folder in folders for each in _walk(top, folder)]
        files = files if folders else [(top, places[0])]
        # A package with compiled parts cannot travel, and half of it would hide the node's own.
        if any(path.endswith(".so") for _, path in files):
            return
        for name, path in files:
            is_package = os.path.basename(path) == "__init__.py"
            # A folder with no `__init__.py` is a package too.
            source = _read(path) if os.path.exists(path) else ""
            if path.endswith(".py") and source is not None:
                self.sources[name] = (path, is_package, source)
                self._wanted += () if top in _ALWAYS else _imports(source)


class Reloads:
    """Notices that one of the user's own modules was loaded again, which gives it a new spec."""

    def __init__(self) -> None:
        self._module_count = 0
        #: By the name of a top-level module.
        self._is_own = dict.fromkeys(("__main__", "__mp_main__", *_ALWAYS), False)
        self._specs: dict[str, object] = {}

    def have_happened(self) -> bool:
        """Since it was last asked."""
        modules = sys.modules
        if len(modules) != self._module_count:
            self._module_count = len(modules)
            for name in list(modules):
                if name not in self._specs and self._is_watched(name.partition(".")[0]):
                    self._specs[name] = _spec_of(modules.get(name))
        has_happened = False
        for name, before in self._specs.items():
            if (spec := _spec_of(modules.get(name))) is not before and spec:
                self._specs[name], has_happened = spec, True
        return has_happened

    def _is_watched(self, top: str) -> bool:
        if top not in self._is_own:
            spec = _spec_of(sys.modules.get(top))
            self._is_own[top] = spec is not None and all(map(_is_own, _places(spec)))
        return self._is_own[top]


def _spec_of(module: object) -> ModuleSpec | None:
    try:
        # Plain access would make a lazy module load.
        spec = object.__getattribute__(module, "__spec__")
    except AttributeError:
        return None
    return spec if isinstance(spec, ModuleSpec) else None


def _places(spec: ModuleSpec) -> list[str]:
    return list(spec.submodule_search_locations or ()) or [spec.origin or ""]


@functools.cache
def _installed_folders() -> tuple[str, ...]:
    paths = sysconfig.get_paths()
    folders = [paths[name] for name in ("stdlib", "platstdlib", "purelib", "platlib")]
    folders += [*site.getsitepackages(), site.getusersitepackages()]
    return tuple(os.path.join(os.path.realpath(each), "") for each in folders)


def _is_own(path: str) -> bool:
    if not os.path.exists(path):
        return False
    path = os.path.realpath(path)
    is_in_environment = {"site-packages", "dist-packages"} & set(path.split(os.sep))
    return not (is_in_environment or path.startswith(_installed_folders()))


def _find(name: str) -> ModuleSpec | None:
    try:
        return importlib.util.find_spec(name)
    except (ImportError, ValueError):
        return None


def _walk(package: str, folder: str) -> Iterator[tuple[str, str]]:
    """Each module's name and path, for a package that holds any."""
    found: list[tuple[str, str]] = []
    for entry in sorted(os.listdir(folder)) if os.path.isdir(folder) else ():
        path, stem = os.path.join(folder, entry), entry.partition(".")[0]
        if entry.isidentifier() and not os.path.islink(path):
            found += _walk(f"{package}.{entry}", path)
        elif entry.endswith((".py", ".so")) and stem.isidentifier():
            found.append((f"{package}.{stem}", path))
    if found:
        yield package, os.path.join(folder, "__init__.py")
    yield from (each for each in found if not each[0].endswith(".__init__"))


def _read(path: str) -> str | None:
    """What Python could not import here is not sent."""
    try:
        with tokenize.open(path) as file:
            return file.read()
    except (OSError, SyntaxError, UnicodeError):
        return None


def _imports(source: str) -> Iterator[str]:
    """The top-level modules that it imports anywhere, also inside functions."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]
