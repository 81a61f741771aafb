"""The one description of a network: tensors, primitive ops, and the graph that joins them."""
