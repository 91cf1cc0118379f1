"""Native ops for the CPU, each with a form in stock TensorFlow ops. Only the modules of the ops import TensorFlow."""
