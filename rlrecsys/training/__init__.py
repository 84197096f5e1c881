"""All that touches RLlib and Tune."""
