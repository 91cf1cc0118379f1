"""Builds the kernels with each sanitizer, and runs sanitize.cc on them."""

import os
import platform
import subprocess
from pathlib import Path

import pytest
from native.conftest import INSTRUCTION_SETS as RUNNABLE

from returnn_tf.native.build import INSTRUCTION_SETS, SOURCES

pytestmark = pytest.mark.slow

# The sanitizers of older compilers cannot cope with the address randomisation of newer kernels.
FIXED_ADDRESSES = ["setarch", platform.machine(), "--addr-no-randomize"]
WRITE_TO_BUFFER = """
#include <cstdlib>
#include "kernels/memory.h"
int main(int, char** arguments) { returnn_tf::Buffer(std::atoi(arguments[1])).get()[std::atoi(arguments[2])] = 1; }
"""


@pytest.mark.parametrize("sanitizer", ["address,undefined", "thread"])
def test_no_findings(sanitizer, tmp_path):
    compiler = ["c++", "-std=c++17", "-O1", "-g1", "-pthread", f"-fsanitize={sanitizer}", f"-I{SOURCES}", "-Wno-psabi"]
    # The portable build gets the 16 lanes of AVX-512, so that their sizes are tried on any processor.
    for name, flags in {**INSTRUCTION_SETS, "portable": ["-DSIMD_LANES=16"]}.items():
        unit = [f"-DSIMD_NAME={name}", *flags, SOURCES / "simd/simd.cc", *["-O0"] * (name not in RUNNABLE)]
        subprocess.run([*compiler, "-c", *unit, "-o", tmp_path / f"{name}.o"], check=True)
    sources = [Path(__file__).with_name("sanitize.cc"), *SOURCES.glob("kernels/*.cc"), *tmp_path.glob("*.o")]
    subprocess.run([*compiler, *sources, "-o", tmp_path / "sanitize"], check=True)

    command = [*FIXED_ADDRESSES, tmp_path / "sanitize"]
    for isa in RUNNABLE if sanitizer != "thread" else RUNNABLE[-1:]:
        environment = {**os.environ, "RETURNN_TF_THREADS": "5", "RETURNN_TF_ISA": isa}
        result = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert (result.returncode, result.stdout, result.stderr) == (0, "finished\n", "")


def test_a_step_beyond_a_buffer_is_a_finding(tmp_path):
    compiler = ["c++", "-std=c++17", "-fsanitize=address", f"-I{SOURCES}", "-xc++", "-", "-o", tmp_path / "write"]
    subprocess.run(compiler, input=WRITE_TO_BUFFER, text=True, check=True)
    for size in (1, 16, 37):
        for index in (-1, 0, size - 1, size):
            command = [*FIXED_ADDRESSES, tmp_path / "write", str(size), str(index)]
            report = subprocess.run(command, capture_output=True, text=True).stderr
            assert ("ERROR: AddressSanitizer" in report) != (0 <= index < size), (size, index)
