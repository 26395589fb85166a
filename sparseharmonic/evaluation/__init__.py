"""What a uniform sample of checked predictions says about the rest. It knows nothing of graphs."""
