"""The wheel, built from the source distribution, and run away from the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).resolve().parent.parent
INSTALLED_AS = {
    "returnn_tf": "returnn_tf",
    "layers": "returnn_tf/layers",
    "native_ops": "returnn_tf/native_ops",
    "tools": "returnn_tf/tools",
}
LIBRARIES = ["libreturnn_tf", "NativeLstm2", "GradOfNativeLstm2", "LstmGenericBase", "GradOfLstmGenericBase"]


def python(code, *arguments, folder, **variables):
    environment = {**os.environ, "PYTHONPATH": "", **variables}
    command = [sys.executable, "-c", code, *map(str, arguments)]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.fixture
def site(tmp_path):
    """A folder that holds the unpacked wheel."""
    shutil.copytree(ROOT, tmp_path / "clone", ignore=shutil.ignore_patterns(".*", "work", "*.egg-info", "tests"))
    build = "import sys; from setuptools import build_meta; getattr(build_meta, sys.argv[1])('..')"
    python(build, "build_sdist", folder=tmp_path / "clone")
    (sdist,) = tmp_path.glob("*.tar.gz")
    subprocess.run(["tar", "xzf", sdist], cwd=tmp_path, check=True)
    python(build, "build_wheel", folder=tmp_path / sdist.name.removesuffix(".tar.gz"))
    (wheel,) = tmp_path.glob("returnn_tf-*-py3-none-linux_*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "site")
    return tmp_path / "site"


def contents(folder, prefix):
    files = (file for file in folder.rglob("*") if file.is_file() and "__pycache__" not in file.parts)
    return {f"{prefix}/{file.relative_to(folder)}": file.read_bytes() for file in files if file.name[0] != "."}


def test_the_wheel_has_all_sources_and_needs_neither_checkout_nor_compiler(site, tmp_path):
    (info,) = site.glob("*.dist-info")
    assert {path.name for path in site.iterdir()} == {"returnn_tf", info.name}  # so it can lie beside RETURNN
    assert "returnn-tf = returnn_tf.cli:main" in (info / "entry_points.txt").read_text()
    packed, sources = contents(site / "returnn_tf", "returnn_tf"), {}
    for folder, installed in INSTALLED_AS.items():
        sources |= contents(ROOT / folder, installed)
    assert packed.keys() == sources.keys() | {f"returnn_tf/native_ops/{name}.so" for name in LIBRARIES}
    assert [name for name in sources if packed[name] != sources[name]] == []

    def returnn_tf(*arguments):
        code = f"""if True:
            import sys, returnn_tf.cli
            status = returnn_tf.cli.main()
            ours = [module for name, module in sys.modules.items() if name.startswith("returnn_tf.")]
            assert all((module.__file__ or {str(site)!r}).startswith({str(site)!r}) for module in ours)
            sys.exit(status)
        """
        variables = {"PYTHONPATH": str(site), "CXX": "/no/such/compiler", "XDG_CACHE_HOME": str(tmp_path / "cache")}
        return python(code, *arguments, folder=tmp_path, **variables)

    listing = returnn_tf("tool").split()
    assert [file.stem for file in (ROOT / "tools").glob("*.py") if file.stem not in listing] == []
    returnn_tf("tool", "compile_native_op", "--native_op", "NativeLstm2")
    library = (tmp_path / "native_op_libraries" / "NativeLstm2.so").read_bytes()
    assert library == packed["returnn_tf/native_ops/NativeLstm2.so"]
    returnn_tf("tool", "compile_tf_graph", ROOT / "demos" / "12ax.config", "--output_file", "graph.pb")
    assert b"NativeLstm2" in (tmp_path / "graph.pb").read_bytes()  # which it has only if the library loads
