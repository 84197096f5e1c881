"""Agents that choose a slate."""
