"""The database of lists, feedback and a site's settings."""
