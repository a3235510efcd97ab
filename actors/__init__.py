"""Where it runs: thin Ray actors, and the connection to a cluster."""
