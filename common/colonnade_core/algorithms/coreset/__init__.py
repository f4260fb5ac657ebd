"""A few weighted points that stand for a table, and are differentially private."""
