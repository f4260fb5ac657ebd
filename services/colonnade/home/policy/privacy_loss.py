"""Differential privacy's accounting and noise, which are OpenDP's."""

import math
from functools import cache
from typing import Any

DELTA = 1e-6


@cache
def rho_for(epsilon: float) -> float:
    """Return the most zero-concentrated loss that is within (epsilon, DELTA)."""
    if not epsilon:
        return 0.0
    from opendp.combinators import make_fix_delta, make_zCDP_to_approxDP
    from opendp.mod import binary_search

    unit = gaussian(1.0)
    converted = make_fix_delta(make_zCDP_to_approxDP(unit), DELTA)
    most = min(epsilon, 100)  # Beyond this there is no privacy to account for.
    shifts = 0.0, math.sqrt(2 * most)  # The loss is never more than epsilon.
    shift = binary_search(lambda shift: converted.map(shift)[0] <= most, bounds=shifts)
    return float(unit.map(shift))


def gaussian(scale: float) -> Any:
    # Slow to load, and only an owner who gives profiles needs it.
    from opendp.domains import atom_domain, vector_domain
    from opendp.measurements import make_gaussian
    from opendp.metrics import l2_distance
    from opendp.mod import enable_features

    enable_features("contrib")
    return make_gaussian(vector_domain(atom_domain(T="i64")), l2_distance(T=float), scale)
