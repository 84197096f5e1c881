"""The two-stage ranker of the next click, and the counting methods that it is measured against."""
