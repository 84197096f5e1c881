"""Methods for small data, which plan over counts or simple regressors and need no simulator."""
