"""Deferred execution: calls wait in a trace, and run as one graph when a value is needed."""
