"""Why the main process stands still: follow its wait from thread to thread, to the one at fault."""
