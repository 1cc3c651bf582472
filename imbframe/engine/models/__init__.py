"""From a model's spec to the champion and the challengers in service."""
