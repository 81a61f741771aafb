"""Print the JSON Schema of specs, with which an editor can complete and check them."""
