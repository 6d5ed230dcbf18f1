"""Writes and reads records, and turns a record or a bare log into snapshots."""
