"""Vertical federated k-means, k-medoids and kNN."""
