"""`cnncalc schema`."""
