"""Predicts time on a device from a graph: amounts of work (`work`) times a card's rate for each (`card`)."""
