"""The functions and methods that the core itself exports."""

from retape._functions import conversion, creation, printing, views

MODULES = (conversion, creation, printing, views)
