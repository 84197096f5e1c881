"""From a user's history to their list, in the user's own ids."""
