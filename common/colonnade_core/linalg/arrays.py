"""Names for the arrays that the core passes around."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Words = NDArray[np.uint64]  # Integers modulo 2^64; signed ones in two's complement.
Flags = NDArray[np.bool_]
Shape = tuple[int, ...]
