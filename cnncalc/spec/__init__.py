"""The spec language: YAML in, a graph out."""
