"""From files to a validated table, ids, visits, splits and features."""
