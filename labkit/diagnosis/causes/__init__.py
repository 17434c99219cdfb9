"""One file a cause. `explain` words a growing holder or declines it; `detect` reads the trace itself."""
