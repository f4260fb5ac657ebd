"""What each party does for one job, over any link: see `leader`, `participant` and `arbiter`."""
