"""Studies of how a recipe's scores depend on its settings and its training set."""
