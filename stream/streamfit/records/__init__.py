"""From the values that users and sources give to the numbers that kernels read."""
