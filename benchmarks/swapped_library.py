#!/usr/bin/env python3
"""Times a graph that RETURNN exported, as RASR runs it: with RETURNN's LSTM library, and with ours in its place."""

from __future__ import annotations

import argparse
import math
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import records
from turns import compare, contestants
from workload import ROOT, Workload


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("frames", nargs="*", type=int, default=[100, 500], help="the lengths of the segments")
    parser.add_argument("--tools", type=Path, required=True, help="the folder tools/ of RETURNN's sources")
    parser.add_argument("--reference", default=sys.executable, help="the Python that has returnn, and runs all graphs")
    parser.add_argument("--python", default=sys.executable, help="the Python that runs our tools")
    parser.add_argument("--rounds", type=int, default=5, help="turns of each contestant for each length")
    parser.add_argument("--seconds", type=float, default=1.0, help="the least length of a turn")
    records.add_save_option(parser, "swapped_library")
    return parser.parse_args()


def export(python: str, tools: Path, folder: Path) -> tuple[str, str]:
    """The files of the graph and of the library."""
    folder.mkdir()
    (folder / "net.config").write_text(Workload("blstm", "forward", 1).config(folder / "unused"))
    for tool, *flags in (
        ("compile_tf_graph.py", "net.config", "--output_file", "graph.meta"),
        ("compile_native_op.py", "--native_op", "NativeLstm2", "--output_file", "libraries"),
    ):
        command = [os.path.abspath(python) if os.sep in python else python, str(tools.resolve() / tool), *flags]
        done = subprocess.run(command, cwd=folder, env={**os.environ, "DISABLE_CUDA": "1"}, capture_output=True)
        if done.returncode:
            sys.exit(f"{' '.join(command)} ended with the status {done.returncode}.")
    return str(folder / "graph.meta"), (folder / "libraries").read_text().splitlines()[0]


def main() -> None:
    args, rows = parse_arguments(), []
    with tempfile.TemporaryDirectory() as folder:
        theirs = export(args.reference, args.tools, Path(folder, "returnn"))
        ours = export(args.python, ROOT / "tools", Path(folder, "ours"))
        files = {"returnn": theirs, "swapped": (theirs[0], ours[1]), "ours": ours}
        print("Milliseconds for one segment, and in brackets the speed-up.\n")
        records.print_header("frames", "RETURNN's graph and library", "its graph, our library", "our graph and library")
        script = Path(__file__).resolve().with_name("swapped_library_contestants.py")
        with contestants(script, dict.fromkeys(files, args.reference)) as players:
            for frames in args.frames:
                results = compare(players, {"frames": frames, "files": files}, args.rounds, args.seconds)
                before = results["returnn"]
                if not all(math.isclose(x["digest"], before["digest"], rel_tol=1e-4) for x in results.values()):
                    sys.exit(f"The results differ: {results}")
                cells = (f"{x['ms']:.1f} ({before['ms'] / x['ms']:.1f}x)" for x in results.values())
                records.print_row([str(frames), *cells])
                rows.append({"frames": frames, "results": results})
    records.save(args.save, rows=rows)


if __name__ == "__main__":
    main()
