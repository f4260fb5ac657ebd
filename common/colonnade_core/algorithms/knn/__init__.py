"""k nearest neighbours over several holders' columns, on shares or by the published method."""
