"""The files and the database of a home."""
