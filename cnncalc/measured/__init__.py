"""What running a model found, and the statistics on it. Free of torch, so that results can be read and shown."""
