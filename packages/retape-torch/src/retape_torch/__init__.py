"""Lets retape stand in for `torch`: the launcher behind `python -m retape run`."""
