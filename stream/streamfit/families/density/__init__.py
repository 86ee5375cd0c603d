"""Densities that assume no shape: the kernel estimate and the nearest-neighbour estimate."""
