"""Vertical k-means with encrypted cluster vectors (CN114118180A), which needs no arbiter.

The business node learns every scaled value of every participant. See docs/paillier.md.
"""
