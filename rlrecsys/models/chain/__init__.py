"""Users who move from page to page: their model, its fitting, and retrieval."""
