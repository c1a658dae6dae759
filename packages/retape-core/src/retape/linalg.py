"""Linear algebra. Plugins provide its functions."""
