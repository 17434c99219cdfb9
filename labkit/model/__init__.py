"""Frozen dataclasses and their files. The probe loads them too, so they need only the standard library."""
