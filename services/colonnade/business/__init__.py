"""The business node: takes jobs from clients, leads them and keeps their results."""
