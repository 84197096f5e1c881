"""Worlds of several pages, known and fitted."""
