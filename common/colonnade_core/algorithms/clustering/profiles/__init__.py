"""Partners' means in each cluster, exact or with noise."""
