"""Weighted k-medoids on principal components."""
