"""Several models in one file of weights, and the router that chooses among them for a scene."""
