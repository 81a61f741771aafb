"""Graphs to other descriptions of the same network. None of these imports torch."""
