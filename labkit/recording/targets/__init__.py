"""What a session can record: a forked call, the calling process, a command, or a process by its id."""
