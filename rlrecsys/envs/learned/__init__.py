"""Worlds that are fitted to a log."""
