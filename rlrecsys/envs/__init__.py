"""Batched dynamics in torch, and thin Gymnasium views of them."""
