"""Tensors, ops and the tape."""
