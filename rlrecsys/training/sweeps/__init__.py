"""Many trials of one agent under Ray Tune."""
