"""k-means on a noisy coreset, whose centres hold no row."""
