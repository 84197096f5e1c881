"""The user model of a log of slates."""
