"""Slates, chains and baskets: each names its loader, model, baselines and metrics."""
