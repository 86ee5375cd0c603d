"""States on disk: the snapshot file and the state folder."""
