"""What can be checked of the CUDA kernel without a GPU: that it builds, links and loads, and its host code."""

import itertools
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from returnn_tf.errors import UserError
from returnn_tf.native import gpu
from returnn_tf.native.build import SOURCES
from returnn_tf.native.cuda_build import compile_kernels, find_nvcc

pytestmark = pytest.mark.slow
needs_nvcc = pytest.mark.skipif(find_nvcc() is None, reason="there is no nvcc")
ROOT = Path(__file__).resolve().parents[2]

PRINT_PLAN = r"""
#include <iostream>
#include "cuda/plan.h"
int main() {
  returnn_tf::Lstm lstm = {};
  std::cin >> lstm.frames >> lstm.batch >> lstm.start >> lstm.step;
  std::vector<float> mask(lstm.frames * lstm.batch);
  for (float& value : mask) std::cin >> value;
  lstm.mask = mask.data();
  const returnn_tf::cuda::Plan plan(lstm);
  std::cout << plan.real_frames << "," << plan.masked_frames << ",[";
  for (const auto& visit : plan.visits) std::cout << "(" << visit.frame << "," << visit.previous << "),";
  std::cout << "],[";
  for (const auto& s : plan.steps) std::cout << "(" << s.begin << "," << s.rows << "," << s.next_rows << "),";
  std::cout << "]";
}
"""

LOAD = """
import sys
import numpy as np
from tensorflow.python.framework.kernels import get_registered_kernels_for_op
from returnn_tf.native.gpu import load_cuda_library
from cuda_interface import Interface, Lstm

load_cuda_library(sys.argv[1])
for op in ("NativeLstm2", "GradOfNativeLstm2"):
    print(op, *(k.host_memory_arg for k in get_registered_kernels_for_op(op).kernel if k.device_type == "GPU"))
interface, mask = Interface(sys.argv[1]), np.array([1, 1, 0.5], np.float32)
for change in ({"frames": 3}, {"step": 0}, {"batch": -1}, {"frames": 2**40}, {"path": 7}, {"workspace": 4}, {}):
    lstm = Lstm(**{"frames": 2, "batch": 1, "units": 4, "step": 1, "mask": mask.ctypes.data, **change})
    try:
        interface.call("forward", lstm, None, None)
    except RuntimeError as error:
        print(error)
print(interface.workspace_bytes(lstm, False), interface.workspace_bytes(lstm, True))
"""


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    program = tmp_path_factory.mktemp("plan") / "plan"
    command = ["c++", "-std=c++17", f"-I{SOURCES}", "-D_GLIBCXX_ASSERTIONS", "-x", "c++", "-", "-o", program]
    subprocess.run(command, input=PRINT_PLAN, text=True, check=True)

    def run(mask, start, step):
        numbers = " ".join(map(str, [*mask.shape, start, step, *mask.astype(int).flat]))
        return eval(subprocess.run(program, input=numbers, capture_output=True, text=True, check=True).stdout)

    return run


@given(
    arrays(bool, st.tuples(st.integers(0, 7), st.integers(0, 5))), st.integers(0, 2), st.sampled_from([1, -1, 2, -3])
)
def test_the_plan_links_each_frame_to_the_state_before_it(plan, mask, start, step):
    real_count, masked_count, visits, steps = plan(mask, start, step)
    frames, batch = mask.shape
    order = list(range(frames))[:: np.sign(step)]
    real, masked, ends = [], [], []
    for b in range(batch):
        state = ~b
        for t in order:
            is_real = mask[t, b] and t in order[start :: abs(step)]
            (real if is_real else masked).append((t * batch + b, state))
            state = t * batch + b if is_real else state
        ends.append((b, state))
    assert sorted(visits[:real_count]) == sorted(real)
    assert (visits[real_count:], masked_count) == (masked + ends, len(masked))

    # The kernels pass states on by row, from one step to the next.
    rows_of = [visits[begin : begin + rows] for begin, rows, _ in steps]
    assert [visit for rows in rows_of for visit in rows] == visits[:real_count]
    assert [next_rows for *_, next_rows in steps] == [len(rows) for rows in [*rows_of, []][1:]]
    for before, after in itertools.pairwise(rows_of):
        assert [previous for _, previous in after] == [frame for frame, _ in before[: len(after)]]


@needs_nvcc
def test_the_persistent_kernels_fit_a_multiprocessor(tmp_path):
    report = compile_kernels(tmp_path / "lstm.o", "-arch=sm_90", "-Xptxas=-v")
    pattern = r"entry function '\w*persistent_kernel.*?(\d+) bytes spill stores.*?(\d+) registers.*?(\d+) bytes smem"
    kernels = [tuple(map(int, found)) for found in re.findall(pattern, report, re.DOTALL)]
    assert len(kernels) == 2
    for spilled, registers, shared in kernels:
        assert spilled <= 64 and 512 * registers <= 65536 and shared == 4096


@needs_nvcc
def test_kernel_and_glue_link_and_load():
    library = gpu.build_cuda_library([(8, 0)])
    dynamic = subprocess.run(["nm", "-D", library], capture_output=True, text=True, check=True).stdout
    assert re.findall(r" _*cuda\w+", dynamic) == [], "these would run in TensorFlow's version of the CUDA runtime"

    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": "", "PYTHONPATH": f"{ROOT}:{ROOT / 'benchmarks'}"}
    child = subprocess.run([sys.executable, "-c", LOAD, library], env=environment, capture_output=True, text=True)
    assert child.returncode == 0, child.stderr
    *lines, no_gpu, sizes = child.stdout.splitlines()
    assert lines == [
        "NativeLstm2 ['i', 'start', 'step']",
        "GradOfNativeLstm2 ['i', 'start', 'step']",
        "the mask must hold only 0 and 1.",
        "start must not be negative and step must not be 0, but they are 0 and 0.",
        *["the frames, batch or units are negative or too many."] * 2,
        "there is no path 7.",
        "the workspace must be aligned to 16 bytes.",
    ]
    assert no_gpu.startswith("CUDA cannot find a GPU: ")
    assert sizes == f"{4 * 256} {5 * 256}"


def test_the_real_check_does_not_pass_on_the_cpu(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match="Its check on the Absent GPU failed: TensorFlow finds no GPU 0"):
        gpu._check("cuda_lstm", gpu.Gpu("Absent GPU", (9, 0), 0), [], tmp_path / "verdict")
    assert not (tmp_path / "verdict").exists()
