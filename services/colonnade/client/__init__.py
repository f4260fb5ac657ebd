"""The Python API: federations, and estimators that run on them."""
