"""Reads an R plug-in, and the files that it names in `source()`, without running them."""

import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from dmlsweep.errors import InputError, unknown
from dmlsweep.plugins.r import process
from dmlsweep.plugins.references import Signature, Snapshot

ARGUMENTS = {"design": (), "method": ("data",)}
FORM = "{name} <- function({arguments})"

_TOKEN = re.compile(
    r"""[rR](?P<quote>["'])(?P<dashes>-*)[(\[{].*?[)\]}](?P=dashes)(?P=quote)
    | "(?:\\.|[^"\\])*" | '(?:\\.|[^'\\])*' | `(?:\\.|[^`\\])*`
    | \#[^\n]* | %[^%\n]*% | [\w.]+ | <<- | ->> | <- | -> | [<>=!:]= | :::? | && | \|[|>] | \n | \S
    """,
    re.VERBOSE | re.DOTALL,
)
_OPENING, _CLOSING = ("(", "[", "{"), (")", "]", "}")
_ASSIGNMENT = ("<-", "=", "<<-")
# After one of these, an expression goes on or has not begun.
_UNFINISHED = re.compile(r"[-+*/^<>=!&|~$@:,;{\n]+|%.*%|else")


def _tokens(text: str) -> list[str]:
    """Without comments, and with only the line breaks that may end an expression."""
    tokens: list[str] = []
    brackets = ["{"]
    for token in (match[0] for match in _TOKEN.finditer(text + "\n")):
        idle = brackets[-1] != "{" or not tokens or _UNFINISHED.fullmatch(tokens[-1])
        if token.startswith("#") or (token == "\n" and idle):
            continue
        if token in ("}", "else") and tokens[-1:] == ["\n"]:
            tokens.pop()
        if token in _OPENING:
            brackets.append(token)
        elif token in _CLOSING and len(brackets) > 1:
            brackets.pop()
        tokens.append(token)
    return tokens


def _outermost(tokens: list[str]) -> Iterator[tuple[int, str]]:
    """The tokens outside all brackets, with their places, up to one that they did not open."""
    depth = 0
    for place, token in enumerate(tokens):
        if depth == 0 and token in _CLOSING:
            return
        if depth == 0:
            yield place, token
        depth += (token in _OPENING) - (token in _CLOSING)


def _sourced(text: str) -> Iterator[str | None]:
    """The path in each `source()`, or None where it is computed."""
    tokens = _tokens(text)
    for place, pair in enumerate(pairwise(tokens)):
        if pair == ("source", "("):
            rest = tokens[place + 2 : place + 6]
            path, after, *_ = *(rest[2:] if rest[:2] == ["file", "="] else rest), "", ""
            yield path[1:-1] if path.startswith(("'", '"')) and after in (",", ")") else None


def snapshot(path: Path) -> Snapshot:
    folder = path.absolute().parent
    sources: dict[str, str] = {}
    waiting = [path.name]
    while waiting:
        file = waiting.pop()
        places = [start / Path(file).expanduser() for start in (folder, Path.cwd())]
        found = next(filter(Path.is_file, places), None)
        # One that is not there may be found after a setwd().
        if file in sources or found is None:
            continue
        try:
            sources[file] = found.read_text("utf-8-sig")
        except UnicodeError:
            raise InputError(f"save the plug-in file {file!r} as UTF-8") from None
        waiting += filter(None, _sourced(sources[file]))
    return {"folder": str(folder), "file": path.name, "sources": sources}


def check_defined(file: str, name: str, frozen: Snapshot) -> None:
    process.check_syntax(tuple(frozen["sources"].items()))
    texts = frozen["sources"].values()
    pairs = [pair for text in texts for pair in pairwise(_tokens(text))]
    names = [first.strip("`\"'") for first, second in pairs if second in _ASSIGNMENT]
    names += [second for first, second in pairs if first == "->"]
    all_read = all(path in frozen["sources"] for text in texts for path in _sourced(text))
    if name not in names and all_read:
        raise unknown(f"name in {file}:", name, names)


def signature(name: str, frozen: Snapshot) -> Signature | None:
    """That of a plain function in the file itself."""
    tokens = _tokens(frozen["sources"][frozen["file"]])
    assigned = [
        place
        for (place, token), (_, following) in pairwise(_outermost(tokens))
        if token == name and following in _ASSIGNMENT and tokens[place - 1] not in ("$", "@")
    ]
    if not assigned or tokens[assigned[-1] + 2] not in ("function", "\\"):
        return None
    inside = [",", *(token for _, token in _outermost(tokens[assigned[-1] + 4 :]))]
    formals = [second.strip("`") for first, second in pairwise(inside) if first == ","]
    dots = "..." in formals
    ordered = formals[: formals.index("...")] if dots else formals
    # R lets an argument without a default be missing, so none is required.
    return Signature(ordered, formals[len(ordered) + 1 :], [], dots, dots)


def words(text: str) -> Iterator[str]:
    return (token.strip("`\"'") for token in _tokens(text))


def outline(text: str, docstrings: bool) -> list[str]:
    return _tokens(text)
