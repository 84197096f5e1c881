"""Ranking metrics, rollouts and the report."""
