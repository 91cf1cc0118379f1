"""What the tools do with the results of a training: with its checkpoints, its hypotheses and its attention."""
