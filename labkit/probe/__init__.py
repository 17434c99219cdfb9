"""Code that runs inside the measured process."""
