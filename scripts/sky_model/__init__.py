"""A generative model of the sky's populations and surveys, and a network trained on its posterior."""
