"""What every layer shares: array types, compilation, threads and progress messages."""
