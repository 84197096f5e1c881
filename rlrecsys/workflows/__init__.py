"""The public functions, which only compose the other packages."""
