"""Reads a study's YAML, and refuses or corrects what YAML would silently misread.

Plain YAML takes `[1,000]` for two numbers, `010` for 8, `1:30` for 90 and `1e4` for text, and lets
a repeated key replace the first. So this file builds the values itself, from PyYAML's tree of
nodes, which still has the text as it was typed and its line numbers.
"""

import re
from collections.abc import Iterable, Mapping
from decimal import Decimal
from pathlib import Path
from typing import Any

import yaml

from dmlsweep.errors import InputError

# A larger file is most likely not a study.
MAX_BYTES = 5_000_000
# Counted after aliases are expanded, as a few of them can stand for billions.
MAX_VALUES = 1_000_000

_TAG = "tag:yaml.org,2002:"
_SCIENTIFIC_NOTATION = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d{1,2}")
_LEADING_ZERO_OR_COMMAS = re.compile(r"[-+]?(0\d+|\d{1,3}(,\d{3})+)")


def read(files: Iterable[Path], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """The top-level keys of `files`, where a later file wins and `overrides` win over all."""
    values: dict[str, Any] = {}
    for file in files:
        if not file.is_file():
            raise InputError(f"study file {str(file)!r} does not exist; name one with --configfile")
        if file.stat().st_size > MAX_BYTES:
            raise InputError(f"{file} is over {MAX_BYTES:,} bytes, the limit for a study file")
        try:
            values.update(_YamlReader(file.read_bytes()).document())
        except (yaml.YAMLError, InputError) as error:
            raise InputError(f"{file}: {error}") from None
        except RecursionError:
            raise InputError(f"{file}: nested too deeply, or an alias contains itself") from None
    return {**values, **overrides}


def read_overrides(pairs: Iterable[str]) -> dict[str, Any]:
    """The `KEY=VALUE` pairs of --config. A lone value stays text, for the schema to read."""
    overrides = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not equals:
            raise InputError(f"--config takes KEY=VALUE, not {pair!r}")
        overrides[key] = read_value(key, text) if text.startswith(("[", "{")) else text
    return overrides


def read_value(key: str, text: str) -> Any:
    """A value from the command line, as a study file would give it."""
    try:
        reader = _YamlReader(text.encode())
        node = reader.loader.get_single_node()
        return text if node is None else reader.value(node, key)
    except (yaml.YAMLError, RecursionError):
        raise InputError(f"{key}: cannot read the value {text!r}") from None
    except InputError as error:
        raise InputError(str(error).removeprefix("line 1: ")) from None


class _YamlReader:
    """Turns nodes into values. Where a method takes a `key`, it is the one that holds the node."""

    def __init__(self, content: bytes) -> None:
        self.loader = yaml.SafeLoader(content)
        self.values_left = MAX_VALUES

    def document(self) -> dict[str, Any]:
        root = self.loader.get_single_node()
        if not isinstance(root, yaml.MappingNode):
            raise InputError("expected keys such as `scenarios:` and `estimators:`")
        return self.mapping(root)

    def value(self, node: yaml.Node, key: str) -> Any:
        self.values_left -= 1
        if self.values_left < 0:
            raise InputError(f"holds over {MAX_VALUES:,} values, the limit for a study file")
        if isinstance(node, yaml.MappingNode):
            return self.mapping(node)
        if isinstance(node, yaml.SequenceNode):
            return [self.value(item, key) for item in node.value]
        return self.scalar(node, key)

    def mapping(self, node: yaml.MappingNode) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        explicit: dict[str, Any] = {}
        key = ""
        for key_node, value_node in node.value:
            if key_node.tag == f"{_TAG}merge":
                bases = self.value(value_node, "<<")
                for base in bases if isinstance(bases, list) else [bases]:
                    if not isinstance(base, dict):
                        raise _error_at(key_node, "<<: only a mapping can be merged")
                    # As in YAML, an earlier base wins over a later one.
                    merged = {**base, **merged}
                continue
            if not isinstance(key_node, yaml.ScalarNode):
                raise _error_at(key_node, "a key must be a name")
            # In {n: 1,000}, YAML sees n: 1 and a key 000.
            if key_node.tag in (f"{_TAG}int", f"{_TAG}float"):
                if value_node.value == "":
                    raise _error_at(key_node, _comma_advice(key))
                raise _error_at(key_node, f"a key must be a name, not {key_node.value}")
            key = key_node.value
            if key in explicit:
                raise _error_at(key_node, f"{key} is given twice")
            explicit[key] = self.value(value_node, key)
        return {**merged, **explicit}

    def scalar(self, node: Any, key: str) -> Any:
        text = node.value
        kind = node.tag.removeprefix(_TAG)
        is_quoted = bool(node.style)
        if not is_quoted:
            # In [1,000], YAML sees 1 and 000. It also reads 010 as 8.
            if _LEADING_ZERO_OR_COMMAS.fullmatch(text) and key != "name":
                raise _error_at(node, f"{_comma_advice(key)}, and without leading zeros")
            if _SCIENTIFIC_NOTATION.fullmatch(text):
                number = Decimal(text)
                return int(number) if number == number.to_integral_value() else float(number)
        # Dates stay text, and so does 1:30, which YAML reads as 90.
        if kind not in ("null", "bool", "int", "float") or ":" in text:
            return text
        # A name is text, even if it is 2024 or "no".
        if key == "name" and text:
            return text
        return self.loader.construct_object(node)


def _comma_advice(key: str) -> str:
    return f"{key}: write a number without a comma (1000, 0.5) and a list in [brackets]"


def _error_at(node: yaml.Node, problem: str) -> InputError:
    return InputError(f"line {node.start_mark.line + 1}: {problem}")
