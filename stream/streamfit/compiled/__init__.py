"""The numba machinery, and the loops that run any family over many records."""
