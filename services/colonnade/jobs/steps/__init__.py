"""The parts that a `Job` is made of."""
