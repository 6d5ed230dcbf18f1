"""The shared vocabulary: events, facts, snapshots, names and units. It imports nothing else of modeltop."""
