"""The files under `<results>/`."""
