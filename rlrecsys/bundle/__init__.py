"""Saving and loading a policy, and recommending in the user's own ids."""
