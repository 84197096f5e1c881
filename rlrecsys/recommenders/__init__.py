"""The policies that are shipped, and the methods that are fitted without RLlib."""
