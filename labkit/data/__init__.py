"""The fixed Datasets. They import nothing from the rest of labkit."""
