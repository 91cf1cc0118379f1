"""Does with a page's blocks what its reader would, in the current folder."""

import configparser
import contextlib
import io
import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path
from unittest import mock

from returnn_tf.config import load_config
from returnn_tf.datasets import Batching, batches, open_dataset
from returnn_tf.network import Mode, compile_network
from tests.docs.markdown import ROOT

CONFIG = Path("train.config")
_NUMBER = r"-?\d+(?:\.\d+)?(?:e-?\d+)?"


class Reader:
    def __init__(self, *, reads_configs=False):
        """With `reads_configs`, the page's Python is parts of a config. Otherwise it is one program."""
        self.reads_configs, self.names, self.printed = reads_configs, {"__name__": "__main__"}, ""

    def follow(self, block):
        if block.file:
            Path(block.file).write_text(block.code, encoding="utf-8")
        elif block.language == "output":
            self.expect(block.code)
        else:
            run = self.shell if block.language == "sh" else self.configure if self.reads_configs else self.python
            with contextlib.redirect_stdout(io.StringIO()) as printed:
                run(block.code)
            print(printed.getvalue())
            self.printed = printed.getvalue()

    def python(self, code):
        exec(code, self.names)

    def configure(self, code):
        """Adds it to the config, which must then compile for training and for search, and give batches."""
        if code.startswith('"'):  # layers, without the dict around them
            code = f"network |= {{name: {{**x, 'is_output_layer': True}} for name, x in {{{code}}}.items()}}"
        CONFIG.write_text(f"{CONFIG.read_text(encoding='utf-8')}\n{code}\n", encoding="utf-8")
        config = load_config([CONFIG])
        for mode in (Mode(train=True, score=True), Mode(search=True)):
            compile_network(config, mode)
        dataset = open_dataset(config.typed_value("train"), name="train", config=config)
        assert list(batches(dataset, 1, ["data"], Batching.from_config(config, role="train")))

    def shell(self, code):
        for line in code.replace("\\\n", " ").splitlines():
            match shlex.split(line, comments=True):
                case []:
                    pass
                case ["pip", "install", *packages]:
                    _check_extras(packages)
                case ["make", *targets]:
                    subprocess.run(["make", "--dry-run", *targets], cwd=ROOT, check=True, capture_output=True)
                case _ if re.search(r"[|<>;&$*`]", line.partition(" #")[0]):
                    _in_bash(line)
                case ["returnn-tf", *arguments]:
                    _in_this_process(ROOT / "rnn.py", arguments)
                case ["python", script, *arguments] if script.endswith(".py"):
                    _in_this_process(script, arguments)
                case _:
                    _in_bash(line)

    def expect(self, wanted):
        """Each line must have been printed. A fraction stands for any number, and ... for any text."""
        printed = "\n".join(" ".join(line.split()) for line in self.printed.splitlines())
        for line in wanted.splitlines():
            parts = re.split(r"( ?\.\.\. ?|\d+\.\d+)", " ".join(line.split()))
            pattern = "".join((".*" if "..." in x else _NUMBER) if i % 2 else re.escape(x) for i, x in enumerate(parts))
            assert re.search(f"^{pattern}$", printed, re.MULTILINE), f"Nothing printed {line!r}:\n{self.printed}"


def _check_extras(packages):
    """Tests have no network."""
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    for package in packages:
        assert (match := re.fullmatch(r"(?:\.|returnn-tf)(?:\[(.+)\])?", package)), f"{package} is not ours"
        assert {*(match[1] or "").split(",")} <= {"", *setup["options.extras_require"]}


def _in_this_process(script, arguments):
    """A new one would import TensorFlow again."""
    with mock.patch.object(sys, "argv", [str(script), *arguments]), mock.patch.object(sys, "path", sys.path[:]):
        try:
            runpy.run_path(str(script), run_name="__main__")
        except SystemExit as end:
            assert not end.code, f"{shlex.join(sys.argv)} ended with {end.code}"


def _in_bash(line):
    assert not re.search(r"\b(pip|venv|git|curl|wget)\b", line), f"{line} needs the network. Mark it as not run."
    python, rnn = shlex.quote(sys.executable), shlex.quote(str(ROOT / "rnn.py"))
    script = f'python() {{ {python} "$@"; }}; returnn-tf() {{ python {rnn} "$@"; }}; {line}'
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    print(subprocess.check_output(["bash", "-eo", "pipefail", "-c", script], env=environment, text=True))
