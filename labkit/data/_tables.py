"""Recognise tables without importing their libraries."""


def is_table(value: object) -> bool:
    """True for the tables of pandas, Polars and pyarrow. Iterating over one gives columns, not rows."""
    return hasattr(type(value), "columns")
