"""Stubs, written by tools/stubs.py, that show type checkers what the registry installs."""
