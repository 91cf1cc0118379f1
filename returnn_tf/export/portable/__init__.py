"""The command `export`: a model with its weights, for programs that know nothing of this package."""
