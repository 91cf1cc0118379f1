import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
def test_tensorflow_comes_without_keras_which_still_loads_on_demand():
    code = """if True:
        import gc, sys
        from returnn_tf.quick_import import hurry_tensorflow
        flags = sys.getdlopenflags()
        hurry_tensorflow()
        import tensorflow as tf
        assert "keras" not in sys.modules and gc.isenabled() and sys.getdlopenflags() == flags
        assert tf.keras.optimizers.SGD(0.5).learning_rate.numpy() == 0.5
    """
    subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parent.parent, check=True)
