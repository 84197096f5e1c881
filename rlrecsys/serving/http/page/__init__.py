"""The console at `/`, the description of the API at `/docs`, and the routes that the console reads."""
