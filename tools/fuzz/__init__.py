"""Coverage-guided fuzzing of the parsers, the checker and the readers of data."""
