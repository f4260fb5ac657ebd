"""The arbiter: holds no data, and assists the jobs of the holders that it has pinned."""
