"""Reads a Python plug-in, and the modules in its folder that it imports, without running them.

Planning a sweep needs each plug-in's hash and signature, and must not wait for its imports or
suffer their side effects. So everything here works on the syntax tree.
"""

import ast
import importlib.util
import symtable
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dmlsweep.errors import InputError, unknown
from dmlsweep.plugins.references import Signature, Snapshot

# What a plug-in is passed before its options.
LEADING_ARGUMENTS = {"design": ("rng",), "method": ("data", "rng")}
# How a message shows the start of a function.
DEFINITION = "def {name}({arguments})"

_NODES_WITH_DOCSTRINGS = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)


def snapshot(path: Path) -> Snapshot:
    """Read the file, and follow its imports as far as they stay in its folder."""
    folder = path.absolute().parent
    sources: dict[str, str] = {}
    unread = [path.name]
    while unread:
        file = unread.pop()
        if file in sources:
            continue
        # A package may do without its __init__.py.
        content = (folder / file).read_bytes() if (folder / file).exists() else b""
        try:
            sources[file] = importlib.util.decode_source(content)
            tree = ast.parse(sources[file], file)
        except (SyntaxError, ValueError) as error:
            raise InputError(f"plug-in file {file!r} is not valid Python: {error}") from None
        for module in _imports(tree, file):
            if module[0] not in sys.stdlib_module_names and module[0] != "dmlsweep":
                unread += _module_files(folder, module)
    return {"folder": str(folder), "file": path.name, "sources": sources}


def _imports(tree: ast.AST, file: str) -> Iterator[list[str]]:
    """Yield each name that the file may import, split at its dots.

    `from a import b` gives ["a", "b"], whether or not b is a module.
    """
    package = Path(file).parent.parts
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield alias.name.split(".")
        elif isinstance(node, ast.ImportFrom):
            parent: list[str] = []
            if node.level:
                # A relative import: each dot after the first goes up one package.
                parent += package[: len(package) + 1 - node.level]
            if node.module:
                parent += node.module.split(".")
            for alias in node.names:
                yield [*parent, alias.name]


def _module_files(folder: Path, module: list[str]) -> list[str]:
    """The files in `folder` that importing `module` runs: its own, and its packages'."""
    for depth in range(len(module), 0, -1):
        stem = "/".join(module[:depth])
        for file in (f"{stem}/__init__.py", f"{stem}.py"):
            if (folder / file).is_file():
                packages = ["/".join(module[:end]) for end in range(1, depth)]
                return [file, *(f"{package}/__init__.py" for package in packages)]
    return []


def imported_libraries(plugin: Snapshot) -> set[str]:
    """The top-level modules that the sources import, less the standard library and themselves."""
    imported: set[str] = set()
    local = set()
    for file, text in plugin["sources"].items():
        imported.update(module[0] for module in _imports(ast.parse(text), file))
        local.add(Path(file).parts[0].removesuffix(".py"))
    return imported - local - sys.stdlib_module_names


def check_defined(file: str, name: str, plugin: Snapshot) -> None:
    text = plugin["sources"][plugin["file"]]
    try:
        symbols = symtable.symtable(text, file, "exec").get_symbols()
    except SyntaxError as error:
        raise InputError(f"plug-in file {file!r} is not valid Python: {error}") from None
    defined = [symbol.get_name() for symbol in symbols if symbol.is_local()]
    if name not in defined and "import *" not in text:
        raise unknown(f"name in {file}:", name, defined)


def signature(name: str, plugin: Snapshot) -> Signature | None:
    """The signature of the file's last top-level `def` of that name, if there is one."""
    body = ast.parse(plugin["sources"][plugin["file"]]).body
    definitions = [node for node in body if isinstance(node, ast.FunctionDef) and node.name == name]
    if not definitions:
        return None
    function = definitions[-1]
    arguments = function.args
    positional = [argument.arg for argument in (*arguments.posonlyargs, *arguments.args)]
    keyword_only = [argument.arg for argument in arguments.kwonlyargs]
    if function.decorator_list:
        # A decorator may supply some arguments, and accept others.
        return Signature(positional, keyword_only, [], any_positional=True, any_keyword=True)

    required = positional[: len(positional) - len(arguments.defaults)]
    for keyword, default in zip(keyword_only, arguments.kw_defaults, strict=True):
        if default is None:
            required.append(keyword)
    return Signature(
        positional,
        keyword_only,
        required,
        any_positional=arguments.vararg is not None,
        any_keyword=arguments.kwarg is not None,
    )


def words(text: str) -> Iterator[str]:
    """Yield the code's attribute names, its strings, and "f()" for each function f it calls."""
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Attribute):
            yield node.attr
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value
        elif isinstance(node, ast.Call):
            yield f"{ast.unparse(node.func).rpartition('.')[2]}()"


def normalised(text: str, docstrings: bool) -> Any:
    """The form of the source that is hashed: its syntax tree, without comments or layout."""
    tree = ast.parse(text)
    if not docstrings:
        for node in ast.walk(tree):
            if isinstance(node, _NODES_WITH_DOCSTRINGS) and ast.get_docstring(node) is not None:
                del node.body[0]
    return _as_nested_lists(tree)


def _as_nested_lists(node: Any) -> Any:
    """Unlike `ast.dump`, this omits empty fields, of which each release of Python adds some."""
    if isinstance(node, list):
        return [_as_nested_lists(item) for item in node]
    if not isinstance(node, ast.AST):
        return node
    fields = [
        (name, _as_nested_lists(value))
        for name, value in sorted(ast.iter_fields(node))
        if value not in (None, [])
    ]
    return type(node).__name__, fields
