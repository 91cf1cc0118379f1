"""Adds the compiled native ops to the wheel. All else is in setup.cfg."""

import sys
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext

sys.path.insert(0, str(Path(__file__).resolve().parent))

from returnn_tf.errors import UserError
from returnn_tf.native.build import build_libraries


class BinaryDistribution(Distribution):
    def has_ext_modules(self) -> bool:
        return True


class BuildNativeOps(build_ext):
    def run(self) -> None:
        if self.editable_mode:  # it builds on first use, like any checkout
            return
        try:
            build_libraries(Path(self.build_lib, "returnn_tf", "native_ops"))
        except UserError as error:
            self.warn(f"The native ops are left to be built on first use. {error}")


class WheelForAnyPython(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


setup(distclass=BinaryDistribution, cmdclass={"build_ext": BuildNativeOps, "bdist_wheel": WheelForAnyPython})
