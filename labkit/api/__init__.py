"""The public calls, which wire recording and views together."""
