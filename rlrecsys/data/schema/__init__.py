"""What a table's columns, events and ids mean."""
