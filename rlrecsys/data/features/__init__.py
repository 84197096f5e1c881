"""Features of items, users and contexts."""
