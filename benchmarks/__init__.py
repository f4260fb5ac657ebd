"""`python -m benchmarks [TOPIC...]` measures Colonnade, beside its peers where it has any."""
