"""Methods for `--task basket`."""
