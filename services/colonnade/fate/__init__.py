"""k-means, k-medoids and kNN as FATE 2.2 components. Only `components` and `frames` import FATE."""
