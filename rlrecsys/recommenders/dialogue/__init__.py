"""A conversational recommender for new visitors, in dialogue acts rather than free text."""
