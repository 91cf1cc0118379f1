import multiprocessing
import os
import runpy
import shutil
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

import pytest

from returnn_tf.errors import UserError
from returnn_tf.log import log
from returnn_tf.native import build

ROOT = Path(__file__).resolve().parents[2]


def run(*arguments, folder=ROOT):
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def compile_native_op(folder, *arguments):
    return run(ROOT / "tools" / "compile_native_op.py", *arguments, folder=folder)


@pytest.fixture
def small_sources(tmp_path, monkeypatch):
    """Sources that build in no time, and an empty cache."""
    for name in ["simd/simd", *(f"ops/{prefix}{op}" for op in build.DECODER_OPS for prefix in ("", "GradOf"))]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / f"{name}.cc").write_text("")
    monkeypatch.setattr(build, "SOURCES", tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path


def test_two_first_runs_at_once_and_then_no_compiler(small_sources, monkeypatch):
    with ProcessPoolExecutor(2, multiprocessing.get_context("fork")) as pool:
        first, second = pool.map(build.find_library, [build.ALL_OPS] * 2)
    assert first == second
    assert first.read_bytes().startswith(b"\x7fELF")
    assert not list(first.parent.glob(".*"))
    monkeypatch.setenv("CXX", "/no/such/compiler")
    assert build.find_library() == first


def test_a_changed_source_is_built_again(small_sources):
    build.find_library()
    (small_sources / "simd" / "simd.cc").write_text("#error changed")
    with pytest.raises(UserError, match=r"cannot build the native ops: .*changed"):
        build.find_library()


def test_a_cache_that_cannot_be_written_moves_to_the_temporary_folder(small_sources, monkeypatch):
    (small_sources / "cache").write_text("a file is in the way")
    monkeypatch.setattr("tempfile.tempdir", str(small_sources))
    assert build.find_library().parents[1] == small_sources / f"returnn_tf-{os.getuid()}"


def test_the_library_of_a_wheel_is_preferred(small_sources):
    (small_sources / build.ALL_OPS).touch()
    assert build.find_library() == small_sources / build.ALL_OPS


def test_building_needs_no_tensorflow():
    assert run("-c", "import sys, returnn_tf.native.build; print('tensorflow' in sys.modules)").stdout == "False\n"


def test_without_a_compiler_there_is_one_notice(small_sources, monkeypatch):
    monkeypatch.setenv("CXX", "/no/such/compiler")
    library = runpy.run_path(ROOT / "returnn_tf" / "native" / "library.py")  # a copy that has loaded nothing yet
    with mock.patch.object(log, "warning") as warning:
        assert [library["available"](), library["available"]()] == [False, False]
    warning.assert_called_once()
    assert "stock ops, which are slower than the native ones. Cannot run the C++ compiler" in warning.call_args.args[0]


def test_each_decoder_library_can_be_moved_and_holds_only_its_op(tmp_path):
    moved = []
    for op in build.DECODER_OPS:
        flags = ["--native_op", op, "--output_file", "compile.out", "--no_search_for_numpy_blas", "--verbosity", "0"]
        result = compile_native_op(tmp_path, *flags)
        assert (result.returncode, result.stdout) == (0, "")
        moved += [shutil.move(path, tmp_path) for path in (tmp_path / "compile.out").read_text().splitlines()]
    script = (
        "import sys, tensorflow as tf\n"
        "for path in sys.argv[1:]:\n"
        "    ops = vars(tf.load_op_library(path)).items()\n"
        "    print(*[name for name, op in ops if name[0].isupper() and type(op).__name__ == 'function'])"
    )
    names = run("-c", script, *moved).stdout.splitlines()
    assert names == [prefix + op for op in build.DECODER_OPS for prefix in ("", "GradOf")]


def test_a_config_selects_native_lstm2(tmp_path):
    (tmp_path / "a.config").write_text("#!rnn.py\nnetwork = {}\n")
    paths = compile_native_op(tmp_path, "--config", "a.config").stdout.splitlines()
    assert [Path(path).name for path in paths] == ["NativeLstm2.so", "GradOfNativeLstm2.so"]


def test_an_unknown_op_is_one_message(tmp_path):
    result = compile_native_op(tmp_path, "--native_op", "NativeLSTM", "--output_file", "compile.out")
    assert (result.returncode, result.stderr) == (
        1,
        "There is no native op 'NativeLSTM'. Did you mean 'NativeLstm2'?\n",
    )
    assert not list(tmp_path.iterdir())
