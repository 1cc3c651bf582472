"""The reasons for an alert: which of a record's fields raised its score, in words."""
