"""Running the configs of rwth-i6/returnn-experiments away from their authors' machines."""
