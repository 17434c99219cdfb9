"""The layout of a store: an Arrow IPC file with one column. docs/records.md describes it."""

FORMAT = 1
COLUMN = "record"
FORMAT_KEY = b"labkit.format"  # in the schema's metadata, like the next two
COMPRESSION_KEY = b"labkit.compression"
DICTIONARY_KEY = b"labkit.dictionary"
MANIFEST_KEY = b"labkit.manifest"  # in the metadata of the last, empty batch
MAGIC = b"ARROW1"
