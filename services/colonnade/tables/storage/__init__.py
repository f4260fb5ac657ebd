"""Where a table's cells lie: in memory, on disk or in a cluster."""
