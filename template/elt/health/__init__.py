"""Whether the data is whole and fresh: the status, and alerts."""
