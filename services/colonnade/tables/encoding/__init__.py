"""From typed columns to the numbers that the algorithms take."""
