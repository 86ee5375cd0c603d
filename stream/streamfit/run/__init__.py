"""The run loop: sources in, checkpoints out."""
