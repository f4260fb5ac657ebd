"""k-means, k-medoids and kNN as FATE 2.2 components. The job and its transport need no FATE."""
