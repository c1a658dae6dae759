"""Collectives that can be differentiated."""

from retape.distributed.nn import functional as functional
