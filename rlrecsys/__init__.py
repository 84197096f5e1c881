"""Recommenders optimised for the whole visit."""
