"""Reads a Python plug-in, and the neighbouring modules that it imports, without running them."""

import ast
import importlib.util
import symtable
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dmlsweep.errors import InputError, unknown
from dmlsweep.plugins.references import Signature, Snapshot

# What a plug-in is given before its options.
ARGUMENTS = {"design": ("rng",), "method": ("data", "rng")}
FORM = "def {name}({arguments})"
_DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)


def snapshot(path: Path) -> Snapshot:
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


def imported(frozen: Snapshot) -> set[str]:
    """The top-level modules that the sources name."""
    trees = {file: ast.parse(text) for file, text in frozen["sources"].items()}
    return {parts[0] for f, tree in trees.items() for parts in _imports(tree, Path(f).parent.parts)}


def check_defined(file: str, name: str, frozen: Snapshot) -> None:
    source = frozen["sources"][frozen["file"]]
    try:
        symbols = symtable.symtable(source, file, "exec").get_symbols()
    except SyntaxError as error:
        raise InputError(f"plug-in file {file!r} is not valid Python: {error}") from None
    names = [symbol.get_name() for symbol in symbols if symbol.is_local()]
    if name not in names and "import *" not in source:
        raise unknown(f"name in {file}:", name, names)


def signature(name: str, frozen: Snapshot) -> Signature | None:
    """That of a plain function. A decorator may take anything besides."""
    body = ast.parse(frozen["sources"][frozen["file"]]).body
    found = [node for node in body if isinstance(node, ast.FunctionDef) and node.name == name]
    if not found:
        return None
    given = found[-1].args
    ordered = [argument.arg for argument in (*given.posonlyargs, *given.args)]
    keywords = dict(zip((each.arg for each in given.kwonlyargs), given.kw_defaults, strict=True))
    if found[-1].decorator_list:
        return Signature(ordered, list(keywords), [], any_positional=True, any_keyword=True)
    required = ordered[: len(ordered) - len(given.defaults)]
    required += [key for key, default in keywords.items() if default is None]
    return Signature(ordered, list(keywords), required, bool(given.vararg), bool(given.kwarg))


def words(text: str) -> Iterator[str]:
    """Its attributes, its texts, and the functions that it calls, each followed by "()"."""
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Attribute):
            yield node.attr
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value
        elif isinstance(node, ast.Call):
            yield f"{ast.unparse(node.func).rpartition('.')[2]}()"


def outline(text: str, docstrings: bool) -> Any:
    """The parsed source, in which comments and layout don't count."""
    tree = ast.parse(text)
    for node in () if docstrings else ast.walk(tree):
        if isinstance(node, _DOCUMENTED) and ast.get_docstring(node) is not None:
            del node.body[0]
    return _outline(tree)


def _outline(node: Any) -> Any:
    """Like `ast.dump`, without the empty fields that each Python release adds to."""
    if isinstance(node, ast.AST):
        fields = sorted(pair for pair in ast.iter_fields(node) if pair[1] not in (None, []))
        return type(node).__name__, [(name, _outline(value)) for name, value in fields]
    return [_outline(item) for item in node] if isinstance(node, list) else node
