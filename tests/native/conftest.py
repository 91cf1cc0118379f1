import platform
from pathlib import Path

import pytest

_FLAGS = set(Path("/proc/cpuinfo").read_text().split()) if platform.machine() == "x86_64" else set()
INSTRUCTION_SETS = ["portable"] + [isa for isa, flag in [("avx2", "avx2"), ("avx512", "avx512f")] if flag in _FLAGS]


def _use(form):
    with pytest.MonkeyPatch.context() as patch:
        if form != "stock":
            patch.setenv("RETURNN_TF_ISA", form)
        yield form != "stock"


@pytest.fixture(scope="module", params=[*INSTRUCTION_SETS, "stock"])
def native(request):
    """The `native` flag: true once for each instruction set of this machine, then false."""
    yield from _use(request.param)


@pytest.fixture(scope="module", params=INSTRUCTION_SETS)
def isa(request):
    yield from _use(request.param)
