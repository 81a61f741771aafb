"""Predicts time on a device from a graph: amounts of work (`terms`) times a card's rate for each (`card`)."""
