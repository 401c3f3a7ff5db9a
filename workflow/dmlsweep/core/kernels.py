"""How the numba kernels are compiled, and cached so that only an installation's first job waits.

A kernel is a Python function that numba compiles to machine code. It takes one of four decorators:

    decorator        called from     floating-point sums
    kernel           Python          in the order written
    summing_kernel   Python          in any order, which lets them use vector instructions
    summing_part     other kernels   in any order
    inner_kernel     other kernels   in the order written; it is inlined, and may not allocate

The first two are cached on disk, with the code of all that they call.

The cache only saves time. What cannot be read from it or written to it is compiled in memory.
"""

import pickle
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.serialize import dumps

from dmlsweep.core.files import replacing

# `import a.b`, `from a import b, c` or `from a import (b, c)`, at the top level of a module.
_IMPORT = re.compile(r"^(?:from|import) (dmlsweep[\w.]*)(?: import (\([^)]*\)|.*))?", re.MULTILINE)


@cache
def _sources(module: str) -> frozenset[str]:
    """The text of a module, and of each module of this package that it imports, at any depth.

    numba freezes the functions and constants that a kernel names into its machine code, and any
    of them may come from an import.
    """
    path = getattr(sys.modules.get(module), "__file__", None)
    if path is None:
        return frozenset()
    text = Path(path).read_text(encoding="utf-8")
    sources = {text}
    for parent, names in _IMPORT.findall(text):
        sources |= _sources(parent)
        for name in re.findall(r"\w+", names):
            sources |= _sources(f"{parent}.{name}")
    return frozenset(sources)


class _CheckedFiles:
    """One kernel's cache: a file for each signature and processor, which starts with a checksum.

    The checksum covers the machine code, numba's version and the source, so a file is loaded only
    if it is intact and up to date. numba's `key` starts with the signature and the processor.

    This replaces numba's store, which would run damaged machine code, and stale code after a
    change to a kernel that this one calls. It also numbers its files without a lock, so that two
    jobs on different processors could each load the other's.
    """

    def __init__(self, stem: Path, module: str) -> None:
        self.stem = stem
        self.module = module

    def _path(self, key: Any) -> Path:
        signature_and_processor = repr(key[:2]).encode()
        return Path(f"{self.stem}.{sha256(signature_and_processor).hexdigest()[:16]}.nbc")

    def _checksum(self, key: Any, content: bytes) -> bytes:
        origin = [numba.__version__, repr(key[:2]), *sorted(_sources(self.module))]
        return sha256("".join(origin).encode() + content).digest()

    def load(self, key: Any) -> Any:
        stored = self._path(key).read_bytes()
        size = sha256().digest_size
        checksum, content = stored[:size], stored[size:]
        return pickle.loads(content) if checksum == self._checksum(key, content) else None

    def save(self, key: Any, compiled: Any) -> None:
        content = dumps(compiled)
        with replacing(self._path(key)) as draft:
            draft.write_bytes(self._checksum(key, content) + content)


class _OptionalCache(FunctionCache):
    """numba's cache on `_CheckedFiles`, which ignores any failure to read or write them."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        # Read now: the files may be replaced while this process runs the code that they held.
        _sources(function.__module__)
        stem = Path(self.cache_path, self._impl.filename_base)
        self._cache_file = _CheckedFiles(stem, function.__module__)

    def _guard_against_spurious_io_errors(self) -> Any:
        return suppress(OSError)


def _compiler(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Kernels release the GIL, for threads, and divide by zero as numpy does."""
    return numba.njit(nogil=True, error_model="numpy", **options)


def _caching_compiler(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    def decorate(function: Callable[..., Any]) -> Any:
        compiled = _compiler(**options)(function)
        # numba raises a RuntimeError if it finds no folder that it may write to.
        with suppress(RuntimeError, OSError):
            compiled._cache = _OptionalCache(function)
        return compiled

    return decorate


# LLVM may reorder sums, and fuse a product with a sum. Infinities and NaNs keep their meaning.
_REORDERED_SUMS = {"reassoc", "contract"}
# A kernel that only other kernels call compiles sooner without an entry from Python.
_NO_ENTRY = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}

kernel = _caching_compiler()
summing_kernel = _caching_compiler(fastmath=_REORDERED_SUMS)
summing_part = _compiler(fastmath=_REORDERED_SUMS, **_NO_ENTRY)
# For work as small as one node of a tree, which costs less than a call and its reference counts.
inner_kernel = _compiler(forceinline=True, _nrt=False, **_NO_ENTRY)
