"""Builds the kernels with each sanitizer, and runs sanitize.cc on them."""

import os
import platform
import subprocess
from pathlib import Path

import pytest
from native.conftest import INSTRUCTION_SETS as RUNNABLE

from returnn_tf.native.build import INSTRUCTION_SETS, SOURCES

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("sanitizer", ["address,undefined", "thread"])
def test_no_findings(sanitizer, tmp_path):
    compiler = ["c++", "-std=c++17", "-O1", "-g1", "-pthread", f"-fsanitize={sanitizer}", f"-I{SOURCES}", "-Wno-psabi"]
    # The portable build gets the 16 lanes of AVX-512, so that their sizes are tried on any processor.
    for name, flags in {**INSTRUCTION_SETS, "portable": ["-DSIMD_LANES=16"]}.items():
        unit = [f"-DSIMD_NAME={name}", *flags, SOURCES / "simd/simd.cc", *["-O0"] * (name not in RUNNABLE)]
        subprocess.run([*compiler, "-c", *unit, "-o", tmp_path / f"{name}.o"], check=True)
    sources = [Path(__file__).with_name("sanitize.cc"), *SOURCES.glob("kernels/*.cc"), *tmp_path.glob("*.o")]
    subprocess.run([*compiler, *sources, "-o", tmp_path / "sanitize"], check=True)

    # The sanitizers of older compilers cannot cope with the address randomisation of newer kernels.
    command = ["setarch", platform.machine(), "--addr-no-randomize", tmp_path / "sanitize"]
    for isa in RUNNABLE if sanitizer != "thread" else RUNNABLE[-1:]:
        environment = {**os.environ, "RETURNN_TF_THREADS": "5", "RETURNN_TF_ISA": isa}
        result = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert (result.returncode, result.stdout, result.stderr) == (0, "finished\n", "")
