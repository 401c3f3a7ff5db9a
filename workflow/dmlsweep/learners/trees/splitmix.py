"""The forest's random numbers: SplitMix64 (Steele, Lea and Flood, 2014).

Its whole state is one integer, so each forest carries a generator of its own into the kernels, and
no result depends on which thread grows it. The constants are the generator's published ones.
"""

import numpy as np

from dmlsweep.core.kernels import inner_kernel


@inner_kernel
def random_below(state: np.ndarray, bound: int) -> np.int64:
    """Draw a uniform integer from 0 to `bound` − 1, and advance `state`, which is (1,) uint64."""
    state[0] += np.uint64(0x9E3779B97F4A7C15)
    bits = (state[0] ^ (state[0] >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    # The top 32 bits, as a fraction of 2³², times the bound.
    return np.int64(((bits >> np.uint64(32)) * np.uint64(bound)) >> np.uint64(32))
