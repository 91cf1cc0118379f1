"""Imports run one way, and the front of the compiler needs no TensorFlow."""

import ast
import configparser
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
# A package may import those before it.
ORDER = [
    "tensor",
    "graph",
    "compat",
    "config",
    "cluster",
    "datasets",
    "network",
    "native",
    "backend",
    "engine",
    "export",
    "inspection",
]


def imported_packages(file):
    for node in ast.parse(file.read_text(encoding="utf-8")).body:
        if isinstance(node, ast.ImportFrom) and node.module and node.module.startswith("returnn_tf"):
            yield from node.module.split(".")[1:2] or [alias.name for alias in node.names]


@pytest.mark.parametrize("package", ORDER)
def test_imports_run_one_way(package):
    later = {*ORDER[ORDER.index(package) + 1 :], "layers"}
    files = (ROOT / "returnn_tf" / package).rglob("*.py")
    assert [(file.name, name) for file in files for name in imported_packages(file) if name in later] == []


def test_compiling_imports_no_tensorflow():
    code = """if True:
        import sys
        import returnn_tf.cli, returnn_tf.engine
        from returnn_tf.network.layer import LAYERS
        assert LAYERS.classes and "tensorflow" not in sys.modules
    """
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=False).returncode == 0


def test_our_import_hooks_let_python_clear_its_caches():
    code = """if True:
        import importlib, returnn
        from returnn_tf import config, quick_import
        quick_import.hurry_tensorflow()
        config.load_config(["demos/12ax.config"])
        importlib.invalidate_caches()
    """
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=False).returncode == 0


def test_the_wheel_has_every_package():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    found = {".".join(file.parent.relative_to(ROOT).parts) for file in (ROOT / "returnn_tf").rglob("__init__.py")}
    assert found <= set(setup["options"]["packages"].split())
