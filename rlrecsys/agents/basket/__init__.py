"""Agents that denoise a history of baskets."""
