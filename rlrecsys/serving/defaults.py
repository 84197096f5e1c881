"""What `--help` says of serving. It imports nothing, since Pydantic alone would take a third of the time."""

LOOPBACK = "127.0.0.1"
STORE, API_KEY, ADMIN_KEY = "RLRECSYS_STORE", "RLRECSYS_API_KEY", "RLRECSYS_ADMIN_KEY"
DEFAULT_FILE, LINK = "store.sqlite", "store.json"
"""In a run: its own store, and the link to that of the site which it has joined."""
WAIT_MINUTES = 30.0
"""How long a list waits for feedback before silence counts as a skip."""
