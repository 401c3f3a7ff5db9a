"""Reads a study's YAML, without the readings by which YAML misleads."""

import re
from collections.abc import Iterable, Mapping
from decimal import Decimal
from pathlib import Path
from typing import Any

import yaml

from dmlsweep.errors import InputError

MAX_BYTES = 5_000_000
# Counted after aliases are expanded, as a few of them can stand for billions.
MAX_VALUES = 1_000_000

_TAG = "tag:yaml.org,2002:"
_EXPONENT = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d{1,2}")


def read(files: Iterable[Path], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """The top-level keys of `files`, where a later file wins and `overrides` win over all."""
    values: dict[str, Any] = {}
    for file in files:
        if not file.is_file():
            raise InputError(f"study file {str(file)!r} does not exist; name one with --configfile")
        if file.stat().st_size > MAX_BYTES:
            raise InputError(f"{file} is over {MAX_BYTES:,} bytes, the limit for a study file")
        try:
            values.update(_Reader(file.read_bytes()).document())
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
        reader = _Reader(text.encode())
        node = reader.loader.get_single_node()
        return text if node is None else reader.value(node, key)
    except (yaml.YAMLError, RecursionError):
        raise InputError(f"{key}: cannot read the value {text!r}") from None
    except InputError as error:
        raise InputError(str(error).removeprefix("line 1: ")) from None


class _Reader:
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
        own: dict[str, Any] = {}
        key = ""
        for key_node, value_node in node.value:
            if key_node.tag == f"{_TAG}merge":
                bases = self.value(value_node, "<<")
                for base in bases if isinstance(bases, list) else [bases]:
                    if not isinstance(base, dict):
                        raise _refusal(key_node, "<<: only a mapping can be merged")
                    merged = {**base, **merged}
                continue
            if not isinstance(key_node, yaml.ScalarNode):
                raise _refusal(key_node, "a key must be a name")
            # In {n: 1,000}, YAML sees n: 1 and a key 000.
            if key_node.tag in (f"{_TAG}int", f"{_TAG}float"):
                if value_node.value == "":
                    raise _refusal(key_node, _no_commas(key))
                raise _refusal(key_node, f"a key must be a name, not {key_node.value}")
            key = key_node.value
            if key in own:
                raise _refusal(key_node, f"{key} is given twice")
            own[key] = self.value(value_node, key)
        return {**merged, **own}

    def scalar(self, node: Any, key: str) -> Any:
        text, kind = node.value, node.tag.removeprefix(_TAG)
        if not node.style:
            # In [1,000], YAML sees 1 and 000. It also reads 010 as 8.
            if re.fullmatch(r"[-+]?(0\d+|\d{1,3}(,\d{3})+)", text) and key != "name":
                raise _refusal(node, f"{_no_commas(key)}, and without leading zeros")
            if _EXPONENT.fullmatch(text):
                number = Decimal(text)
                return int(number) if number == number.to_integral_value() else float(number)
        # Dates stay text, and so does 1:30, which YAML reads as 90.
        if kind in ("null", "bool", "int", "float") and ":" not in text:
            return text if key == "name" and text else self.loader.construct_object(node)
        return text


def _no_commas(key: str) -> str:
    return f"{key}: write a number without a comma (1000, 0.5) and a list in [brackets]"


def _refusal(node: yaml.Node, problem: str) -> InputError:
    return InputError(f"line {node.start_mark.line + 1}: {problem}")
