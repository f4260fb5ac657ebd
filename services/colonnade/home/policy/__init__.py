"""What each partner may do, and what it has spent."""
