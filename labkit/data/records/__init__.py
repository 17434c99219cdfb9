"""Records on disk: read JSON files, pack their records into a store, and read that store."""
