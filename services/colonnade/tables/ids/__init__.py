"""The standard spelling of people's IDs, and their order."""
