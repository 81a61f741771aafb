"""Helpers that know nothing of networks: text, units and files."""
