"""Datasets that fix the lessons' memory problems. They import nothing from the rest of labkit."""
