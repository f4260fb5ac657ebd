"""What the three kinds of node share."""
