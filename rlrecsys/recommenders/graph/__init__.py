"""Recommenders that walk a knowledge graph, so that the path is the explanation."""
