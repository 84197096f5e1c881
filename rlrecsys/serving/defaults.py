"""What `--help` says of serving. It imports nothing, since Pydantic alone would take a third of the time."""

LOOPBACK = "127.0.0.1"
STORE, API_KEY, ADMIN_KEY = "RLRECSYS_STORE", "RLRECSYS_API_KEY", "RLRECSYS_ADMIN_KEY"
WAIT_MINUTES = 30.0
"""How long a list waits for feedback before silence counts as a skip."""
