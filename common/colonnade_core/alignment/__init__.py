"""Private matching of IDs."""
