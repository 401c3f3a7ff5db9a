"""How the numba kernels are compiled, and cached so that only an installation's first job waits."""

from collections.abc import Callable
from hashlib import sha256
from pathlib import Path
from typing import Any
from uuid import uuid4

from numba import njit

# The files whose code ends up inside the kernels of other files.
_INCLUDED = ("compiled", "lasso_solver", "lanes", "binning", "split_search", "tree")
_INCLUDED_DIGEST = sha256(
    b"".join(Path(__file__).with_name(f"{name}.py").read_bytes() for name in _INCLUDED)
).hexdigest()


def _compiler(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Kernels release the GIL, for threads, and divide by zero as numpy does."""
    return njit(nogil=True, error_model="numpy", **options)


def _caching_compiler(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    def decorate(function: Callable[..., Any]) -> Any:
        compiled = _compiler(cache=True, **options)(function)
        files = compiled._cache._cache_file
        # numba watches only a kernel's own file, and would run stale code after an update.
        files._source_stamp = (files._source_stamp, _INCLUDED_DIGEST)
        # It also numbers its files without a lock, so that two jobs on different processors
        # could each load the other's machine code.
        files._data_name_pattern = files._data_name_pattern.replace("{", f"{uuid4().hex[:12]}-{{")
        return compiled

    return decorate


kernel = _caching_compiler()
# Sums may be reordered, which lets them use vector instructions.
summing_kernel = _caching_compiler(fastmath={"reassoc", "contract"})
# Parts of a tree's growth, which allocate nothing. Calls and reference counts would cost more than
# a small node does.
inner_kernel = _compiler(
    forceinline=True, _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True
)
