"""Objects in a user's own file, written `mine.py:name`.

A plug-in runs from a snapshot of its file and of the neighbouring modules that it imports, so
an edit cannot reach a job that was planned before it.
"""

import ast
import hashlib
import importlib.util
import linecache
import re
import symtable
import sys
import threading
import traceback
from collections.abc import Collection, Iterator, Mapping
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, TypedDict

from dmlsweep.errors import InputError, unknown

_REFERENCE = re.compile(r".+\.py:\w+")
# What a plug-in is given before its options.
_ARGUMENTS = {"design": ("rng",), "method": ("data", "rng")}


class Snapshot(TypedDict):
    """The text of `file` and of its neighbours, by their paths within `folder`."""

    folder: str
    file: str
    sources: dict[str, str]


def is_reference(value: object) -> bool:
    return isinstance(value, str) and _REFERENCE.fullmatch(value) is not None


def split(reference: str) -> tuple[str, str]:
    """The file and the name."""
    file, _, name = reference.rpartition(":")
    return file, name


def snapshot(path: Path) -> Snapshot:
    if not path.is_file():
        raise InputError(f"plug-in file {str(path)!r} does not exist")
    folder = path.absolute().parent
    sources: dict[str, str] = {}
    waiting = [path.name]
    while waiting:
        file = waiting.pop()
        if file in sources:
            continue
        # A package may do without its __init__.py.
        content = (folder / file).read_bytes() if (folder / file).exists() else b""
        try:
            sources[file] = importlib.util.decode_source(content)
            tree = ast.parse(sources[file], file)
        except (SyntaxError, ValueError) as error:
            raise InputError(f"plug-in file {file!r} is not valid Python: {error}") from None
        for module in _imports(tree, Path(file).parent.parts):
            if module[0] not in sys.stdlib_module_names | {"dmlsweep"}:
                waiting += _module_files(folder, module)
    return {"folder": str(folder), "file": path.name, "sources": sources}


def _imports(tree: ast.AST, package: tuple[str, ...]) -> Iterator[list[str]]:
    """Each dotted name that `tree` may import, in parts."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = list(package[: len(package) + 1 - node.level]) if node.level else []
            base += node.module.split(".") if node.module else []
            yield from ([*base, alias.name] for alias in node.names)


def _module_files(folder: Path, module: list[str]) -> list[str]:
    """The files in `folder` that importing `module` runs."""
    for end in range(len(module), 0, -1):
        stem = "/".join(module[:end])
        for file in (f"{stem}/__init__.py", f"{stem}.py"):
            if (folder / file).is_file():
                return [file, *("/".join([*module[:i], "__init__.py"]) for i in range(1, end))]
    return []


def check(kind: str, name: Any, given: Collection[str]) -> None:
    """Refuse a malformed "design" or "method", or a plug-in that cannot take the keys `given`."""
    check_name(kind, name)
    if is_reference(name):
        frozen = snapshot(Path(split(name)[0]))
        check_defined(name, frozen)
        check_call(kind, name, given, frozen)


def check_name(kind: str, name: Any) -> None:
    if not isinstance(name, str):
        raise InputError(f"{kind} must be a name, not {name!r}")
    if ".py" in name and not is_reference(name):
        raise InputError(f'write the {kind} {name!r} as "file.py:function"')


def check_defined(reference: str, frozen: Snapshot) -> None:
    (file, name), source = split(reference), frozen["sources"][frozen["file"]]
    try:
        symbols = symtable.symtable(source, file, "exec").get_symbols()
    except SyntaxError as error:
        raise InputError(f"plug-in file {file!r} is not valid Python: {error}") from None
    names = [symbol.get_name() for symbol in symbols if symbol.is_local()]
    if name not in names and "import *" not in source:
        raise unknown(f"name in {file}:", name, names)


def check_call(kind: str, reference: str, given: Collection[str], frozen: Snapshot) -> None:
    """Refuse the call that a plain function would, without running its file."""
    name, first = split(reference)[1], _ARGUMENTS[kind]
    body = ast.parse(frozen["sources"][frozen["file"]]).body
    found = [node for node in body if isinstance(node, ast.FunctionDef) and node.name == name]
    if not found or found[-1].decorator_list:
        return
    signature = found[-1].args
    ordered = [argument.arg for argument in (*signature.posonlyargs, *signature.args)]
    if len(ordered) < len(first) and signature.vararg is None:
        raise InputError(f"{reference}: a {kind} is written def {name}({', '.join(first)}, ...)")
    keywords = dict(zip((a.arg for a in signature.kwonlyargs), signature.kw_defaults, strict=True))
    accepted = [*ordered[len(first) :], *keywords]
    for key in given:
        if key not in accepted and signature.kwarg is None:
            raise InputError(f"{reference}: {unknown('key', key, accepted)}")
    required = ordered[len(first) : len(ordered) - len(signature.defaults)]
    for key in (*required, *(key for key, default in keywords.items() if default is None)):
        if key not in given:
            raise InputError(f"{reference}: {key} is required")


def revision(frozen: Snapshot) -> str:
    """A hash of the parsed sources, in which comments and layout don't count."""
    outlines = sorted((file, _outline(ast.parse(text))) for file, text in frozen["sources"].items())
    return hashlib.sha256(ascii(outlines).encode()).hexdigest()[:16]


def _outline(node: Any) -> Any:
    """Like `ast.dump`, without the empty fields that each Python release adds to."""
    if isinstance(node, ast.AST):
        fields = sorted(pair for pair in ast.iter_fields(node) if pair[1] not in (None, []))
        return type(node).__name__, [(name, _outline(value)) for name, value in fields]
    return [_outline(item) for item in node] if isinstance(node, list) else node


class _SnapshotLoader(SourceFileLoader):
    """Runs saved text under its file's real path, so that `__file__` still finds its data."""

    def __init__(self, name: str, path: Path, text: str) -> None:
        super().__init__(name, str(path))
        self.text = text

    def get_code(self, fullname: str) -> CodeType:
        # Tracebacks should show the lines that ran.
        linecache.cache[self.path] = (len(self.text), None, self.text.splitlines(True), self.path)
        return compile(self.text, self.path, "exec", dont_inherit=True)

    def spec(self) -> ModuleSpec:
        spec = importlib.util.spec_from_file_location(self.name, self.path, loader=self)
        assert spec is not None
        return spec


class _Neighbours:
    """An import finder for the modules beside a plug-in."""

    def __init__(self) -> None:
        self.loaders: dict[str, _SnapshotLoader] = {}

    def add(self, folder: Path, file: str, text: str) -> None:
        name = file.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        loader = _SnapshotLoader(name, folder / file, text)
        if self.loaders.get(name, loader) != loader:
            # The others may hold references to the version that this one replaces.
            for loaded in self.loaders:
                sys.modules.pop(loaded, None)
        self.loaders[name] = loader
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return self.loaders[name].spec() if name in self.loaders else None


_neighbours = _Neighbours()
_pinned: dict[str, Snapshot] = {}
_modules: dict[str, ModuleType] = {}
_loading = threading.RLock()


def pin(snapshots: Mapping[str, Snapshot]) -> None:
    """From now on, take these files from their snapshots and every other one from disk."""
    _pinned.clear()
    _pinned.update(snapshots)


def load(reference: str) -> Any:
    """Run the file, once for each version of it, and return the named object."""
    file, name = split(reference)
    with _loading:
        module = _run(_pinned.get(file) or snapshot(Path(file)))
    if not hasattr(module, name):
        raise unknown(f"name in {file}:", name, vars(module))
    return getattr(module, name)


def describe(error: Exception) -> str:
    """The error in one line, after the last line of a plug-in that it passed through."""
    places = [
        f"{Path(frame.f_code.co_filename).name}, line {line}: "
        for frame, line in traceback.walk_tb(error.__traceback__)
        if isinstance(frame.f_globals.get("__loader__"), _SnapshotLoader)
    ]
    return f"{''.join(places[-1:])}{type(error).__name__}: {error}"


def _run(frozen: Snapshot) -> ModuleType:
    # Not the file's own name, which may be that of a library.
    name = f"dmlsweep_plugin_{hashlib.sha256(ascii(frozen).encode()).hexdigest()[:16]}"
    if name not in _modules:
        folder, sources = Path(frozen["folder"]), dict(frozen["sources"])
        spec = _SnapshotLoader(name, folder / frozen["file"], sources.pop(frozen["file"])).spec()
        for file, text in sources.items():
            _neighbours.add(folder, file, text)
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        assert spec.loader is not None
        spec.loader.exec_module(module)
        _modules[name] = module
    return _modules[name]
