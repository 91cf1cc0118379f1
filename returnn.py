"""`import returnn`, for Sisyphus jobs that put this checkout on their path. The wheel leaves this file out."""

from returnn_tf.compat.forwarding import forward_package

forward_package(globals())
