"""What the operating system says about processes. Nothing here imports torch."""
