"""The simulator: runs kernel IR on the host, with NumPy across threads, and stops at anything a GPU might get wrong."""
