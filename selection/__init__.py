"""What to remember."""
