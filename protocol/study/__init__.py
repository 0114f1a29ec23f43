"""Statistics and reports over finished jobs."""
