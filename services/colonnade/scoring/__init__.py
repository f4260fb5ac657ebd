"""Live scoring: a prediction that starts once, and then runs a round for each batch of calls."""

MAX_ROWS = 1_000  # In a call, and in a round.
