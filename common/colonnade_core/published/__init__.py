"""Protocols that follow their papers, and disclose more than `shares` does."""
