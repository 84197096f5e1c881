"""Recommenders that need no RL, and read a history as a set of rated items."""
