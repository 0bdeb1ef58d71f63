"""A module per job. All are imported at every start, so each imports the server and other heavy things lazily."""
