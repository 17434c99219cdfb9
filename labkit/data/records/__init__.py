"""Records on disk: reading JSON as people save it, and the store that it is packed into."""
