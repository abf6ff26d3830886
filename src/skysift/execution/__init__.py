"""Worker pools, shuffling and resumable outputs."""
