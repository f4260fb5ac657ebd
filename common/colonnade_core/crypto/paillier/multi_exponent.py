"""The product of many powers, for a few multiplications each."""

from collections.abc import Sequence
from itertools import accumulate

import gmpy2
import numpy as np
from gmpy2 import mpz

from colonnade_core.linalg.arrays import Ints

_FEW_TERMS = 8  # With no more, a pass gains less than plain powers do.


def product_of_powers(bases: Sequence[mpz], exponents: Ints, modulus: mpz) -> mpz:
    """Return the product of each base to its exponent, none of which may be negative.

    This is Bos and Coster's rule, applied to all the terms at once. With the exponents in falling
    order, the product is that of the running products of the bases, each to the gap between its
    exponent and the next. A pass over n terms costs n multiplications and takes about log2(n) bits
    off the exponents, and terms with equal exponents merge, so an indicator column needs one pass.
    """
    terms = np.fromiter(bases, object)
    while len(terms):
        order = np.argsort(-exponents)[: np.count_nonzero(exponents)]
        gaps = -np.diff(exponents[order], append=0)
        running = accumulate(terms[order], lambda product, base: product * base % modulus)
        terms, exponents = np.fromiter(running, object)[gaps > 0], gaps[gaps > 0]
        if len(terms) <= _FEW_TERMS:
            break
    product = mpz(1)
    for base, exponent in zip(terms, exponents.tolist(), strict=True):
        product = product * gmpy2.powmod(base, exponent, modulus) % modulus
    return product
