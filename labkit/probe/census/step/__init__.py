"""Take a snapshot of the step that is running, as part of a census, when memory is short."""
