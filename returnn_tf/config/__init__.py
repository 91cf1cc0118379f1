"""Config files: executing them, reading their settings, and finding the line that an error is about."""

from returnn_tf.config.loading import load_config
from returnn_tf.config.settings import Config

__all__ = ["Config", "load_config"]
