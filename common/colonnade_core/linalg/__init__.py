"""Array types, fixed-point encoding and compiled kernels."""
