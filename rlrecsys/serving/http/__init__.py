"""The routes, which know nothing of Ray."""
