"""Records in, predictions and scores out. No I/O."""
