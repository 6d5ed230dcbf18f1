"""The kinds of work that a model program does."""
