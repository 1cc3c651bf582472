"""A checkpoint's champion outside the daemon, for `imbframe.load` and `imbframe predict`."""
