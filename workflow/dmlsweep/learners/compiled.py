"""How the numba kernels are compiled."""

from numba import njit

_NO_WRAPPERS = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}

# Cached on disk, so that only the first job of an installation compiles; free of the GIL, for threads.
kernel = njit(cache=True, nogil=True, error_model="numpy")
# Sums may be reordered, which lets them use vector instructions.
summing_kernel = njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})
# Parts of a tree's growth, which allocate nothing. Calls and reference counts would cost more than
# a small node does.
inner_kernel = njit(nogil=True, error_model="numpy", forceinline=True, _nrt=False, **_NO_WRAPPERS)
