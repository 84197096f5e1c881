"""Models of the next basket."""
