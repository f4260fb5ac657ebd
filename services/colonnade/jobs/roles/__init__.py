"""Each party's life cycle of a job: `leader`, `participant` and `arbiter`."""
