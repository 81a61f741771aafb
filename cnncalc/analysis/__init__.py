"""Passes over a graph. None of them imports torch."""
