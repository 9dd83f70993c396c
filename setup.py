"""Builds libshardloss with its own Autotools build, and puts it in the Python package.

The library stays linked to the system's MPI and OpenCL: the wheel bundles neither.
"""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError

ROOT = Path(__file__).resolve().parent
FOLDERS = ("collective", "include", "jobs", "kernels", "src", "tests")
PRODUCTS = shutil.ignore_patterns("*.o", "*.lo", "*.la", ".deps", ".libs", ".dirstamp")


def run(*command: str, cwd: Path) -> None:
    try:
        subprocess.run(command, cwd=cwd, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise CompileError(
            f"the C library did not build ({error}). docs/install.md lists what it needs; "
            "on Debian and Ubuntu, jobs/demo installs it."
        ) from error


class BuildLibrary(build_ext):
    def get_ext_filename(self, fullname: str) -> str:
        return os.path.join(*fullname.split(".")) + ".so"

    def build_extension(self, ext: Extension) -> None:
        # A copy, because Autotools writes beside the sources, which may be configured already.
        with tempfile.TemporaryDirectory() as folder:
            tree = Path(folder)
            for name in ("configure.ac", "Makefile.am"):
                shutil.copy(ROOT / name, tree)
            for name in FOLDERS:
                shutil.copytree(ROOT / name, tree / name, ignore=PRODUCTS)
            run("autoreconf", "--install", cwd=tree)
            run("./configure", "--quiet", "--disable-static", cwd=tree)
            run("make", f"-j{len(os.sched_getaffinity(0))}", "bin_PROGRAMS=", cwd=tree)
            target = Path(self.get_ext_fullpath(ext.name))
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(tree / ".libs" / "libshardloss.so", target)


class AnyPython(bdist_wheel):
    """The library is loaded by ctypes, so one wheel serves every Python on the platform."""

    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


setup(
    version=re.findall(r"AC_INIT\(\[shardloss\], \[(.*?)\]", (ROOT / "configure.ac").read_text())[
        0
    ],
    ext_modules=[Extension("shardloss.libshardloss", sources=[])],
    cmdclass={"build_ext": BuildLibrary, "bdist_wheel": AnyPython},
)
