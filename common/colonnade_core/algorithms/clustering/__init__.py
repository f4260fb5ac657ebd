"""k-means and k-medoids on shares. `pipeline` leads from the columns to the result."""
