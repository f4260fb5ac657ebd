"""Clustering and classification, each written once for every party."""
