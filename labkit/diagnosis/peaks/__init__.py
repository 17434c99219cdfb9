"""Why a job without a leak ran out of memory. Each cause is a file with `explain(shortage)`."""
