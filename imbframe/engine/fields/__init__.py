"""Records as batches, their schema, and the parsing of their values."""
