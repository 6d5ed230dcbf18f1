"""The ways to get a job's output, a file for each."""
