"""Reads an R plug-in, and the files that it names in `source()`, without running them.

The code is split into tokens here, in Python, so that hashing it needs no R and does not depend on
R's version. Tokens are enough to find assignments, a function's parameters and `source()` calls.
Only the check of the syntax is left to R.
"""

import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from dmlsweep.errors import InputError, unknown
from dmlsweep.plugins.r import process
from dmlsweep.plugins.references import Signature, Snapshot

# What a plug-in is passed before its options. It takes no `rng`, as R's own generator is seeded.
LEADING_ARGUMENTS = {"design": (), "method": ("data",)}
# How a message shows the start of a function.
DEFINITION = "{name} <- function({arguments})"

_TOKEN = re.compile(
    r"""
    [rR](?P<quote>["'])(?P<dashes>-*)[(\[{].*?[)\]}](?P=dashes)(?P=quote)  # a raw string
    | "(?:\\.|[^"\\])*" | '(?:\\.|[^'\\])*'                                # a string
    | `(?:\\.|[^`\\])*`                                                    # a quoted name
    | \#[^\n]*                                                             # a comment
    | %[^%\n]*%                                                            # such as %in%
    | [\w.]+                                                               # a name or a number
    | <<- | ->> | <- | -> | [<>=!:]= | :::? | && | \|[|>]                  # a long operator
    | \n | \S                                                              # any other character
    """,
    re.VERBOSE | re.DOTALL,
)
_OPENING_BRACKETS = ("(", "[", "{")
_CLOSING_BRACKETS = (")", "]", "}")
_ASSIGNMENTS = ("<-", "=", "<<-")
# After one of these tokens, an expression is incomplete or has not begun.
_EXPECTS_MORE = re.compile(r"[-+*/^<>=!&|~$@:,;{\n]+|%.*%|else")


def _tokens(text: str) -> list[str]:
    """Split the code into tokens, without comments and without line breaks that are only layout."""
    tokens: list[str] = []
    # The top level treats line breaks as braces do.
    open_brackets = ["{"]
    for match in _TOKEN.finditer(text + "\n"):
        token = match[0]
        if token.startswith("#"):
            continue
        if token == "\n":
            is_inside_parentheses = open_brackets[-1] != "{"
            if is_inside_parentheses or not tokens or _EXPECTS_MORE.fullmatch(tokens[-1]):
                continue
        if token in ("}", "else") and tokens[-1:] == ["\n"]:
            tokens.pop()
        if token in _OPENING_BRACKETS:
            open_brackets.append(token)
        elif token in _CLOSING_BRACKETS and len(open_brackets) > 1:
            open_brackets.pop()
        tokens.append(token)
    return tokens


def _outside_brackets(tokens: list[str]) -> Iterator[tuple[int, str]]:
    """Yield each token outside all brackets with its index, up to an unmatched closing bracket."""
    depth = 0
    for index, token in enumerate(tokens):
        if depth == 0:
            if token in _CLOSING_BRACKETS:
                return
            yield index, token
        if token in _OPENING_BRACKETS:
            depth += 1
        elif token in _CLOSING_BRACKETS:
            depth -= 1


def _sourced_paths(text: str) -> Iterator[str | None]:
    """Yield the path in each call of `source()`, or None where it is not a literal string."""
    tokens = _tokens(text)
    for index, pair in enumerate(pairwise(tokens)):
        if pair != ("source", "("):
            continue
        start = index + 2
        if tokens[start : start + 2] == ["file", "="]:
            start += 2
        match tokens[start : start + 2]:
            case [argument, "," | ")"] if argument.startswith(("'", '"')):
                yield argument[1:-1]
            case _:
                yield None


def snapshot(path: Path) -> Snapshot:
    """Read the file and those that it sources, from its folder or else the working directory."""
    folder = path.absolute().parent
    sources: dict[str, str] = {}
    unread = [path.name]
    while unread:
        file = unread.pop()
        candidates = [start / Path(file).expanduser() for start in (folder, Path.cwd())]
        existing = [candidate for candidate in candidates if candidate.is_file()]
        # A missing file is no error, as R may find it after a setwd().
        if file in sources or not existing:
            continue
        try:
            sources[file] = existing[0].read_text("utf-8-sig")
        except UnicodeError:
            raise InputError(f"save the plug-in file {file!r} as UTF-8") from None
        unread += [sourced for sourced in _sourced_paths(sources[file]) if sourced]
    return {"folder": str(folder), "file": path.name, "sources": sources}


def check_defined(file: str, name: str, plugin: Snapshot) -> None:
    sources = plugin["sources"]
    process.check_syntax(tuple(sources.items()))
    assigned = []
    for text in sources.values():
        if any(path not in sources for path in _sourced_paths(text)):
            # The name may be defined in a file that the snapshot lacks.
            return
        for left, right in pairwise(_tokens(text)):
            if right in _ASSIGNMENTS:
                assigned.append(left.strip("`\"'"))
            if left == "->":
                assigned.append(right)
    if name not in assigned:
        raise unknown(f"name in {file}:", name, assigned)


def signature(name: str, plugin: Snapshot) -> Signature | None:
    """The signature of the file's last top-level `name <- function(...)`, if there is one."""
    tokens = _tokens(plugin["sources"][plugin["file"]])
    value_start = None
    for (index, token), (_, following) in pairwise(_outside_brackets(tokens)):
        is_element = tokens[index - 1] in ("$", "@")
        if token == name and following in _ASSIGNMENTS and not is_element:
            value_start = index + 2
    if value_start is None or tokens[value_start] not in ("function", "\\"):
        return None

    # A parameter's name comes first in the parentheses, or follows a comma.
    in_parentheses = [token for _, token in _outside_brackets(tokens[value_start + 2 :])]
    names = [right.strip("`") for left, right in pairwise([",", *in_parentheses]) if left == ","]
    # R lets an argument without a default be missing, so none is required.
    if "..." not in names:
        return Signature(names, [], [], any_positional=False, any_keyword=False)
    dots = names.index("...")
    return Signature(names[:dots], names[dots + 1 :], [], any_positional=True, any_keyword=True)


def words(text: str) -> Iterator[str]:
    """Yield the code's tokens, with names and strings unquoted."""
    return (token.strip("`\"'") for token in _tokens(text))


def normalised(text: str, docstrings: bool) -> list[str]:
    """The form of the source that is hashed: its tokens. R has no docstrings."""
    return _tokens(text)
