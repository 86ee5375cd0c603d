"""The mathematics: one module for each kind of model."""
