"""Run code, sample it from outside, and fill a Trace."""
