"""The published kNN, in which the arbiter judges masked, permuted differences of distances."""
