"""How the numba kernels are compiled."""

from numba import njit

# Cached on disk, so that only the first job of an installation compiles; free of the GIL, for threads.
kernel = njit(cache=True, nogil=True, error_model="numpy")
# Sums may be reordered, which lets them use vector instructions.
summing_kernel = njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})
# For kernels that allocate nothing: counting references would cost more than a small tree node does.
inner_kernel = njit(cache=True, nogil=True, error_model="numpy", _nrt=False)
