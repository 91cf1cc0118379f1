"""`check` compiles for search in a child. That needs a process without TensorFlow, so these tests start one."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def output_of(code):
    prelude = "import os\nfrom returnn_tf.inspection.parallel import ahead_of_time\n"
    return subprocess.run([sys.executable, "-c", prelude + code], cwd=ROOT, capture_output=True, text=True, timeout=60)


def test_the_result_comes_from_a_child():
    assert output_of("with ahead_of_time(os.getppid) as result: print(result() == os.getpid())").stdout == "True\n"


def test_an_error_arises_in_the_caller():
    assert output_of("with ahead_of_time(lambda: 1 / 0) as result: result()").stderr.count("ZeroDivisionError") == 1


def test_a_caller_that_fails_does_not_wait_for_ever_on_a_large_result():
    assert "KeyError" in output_of("with ahead_of_time(lambda: 'x' * 10**7): raise KeyError").stderr
