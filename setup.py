"""Builds libshardloss with its own Autotools build, and links it into the extension module.

It is built without MPI, and loads OpenCL, CUDA and oneDNN at run time. So it needs only libc.
"""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError

ROOT = Path(__file__).resolve().parent
FOLDERS = ("collective", "include", "jobs", "kernels", "src", "tests")
PRODUCTS = shutil.ignore_patterns("*.o", "*.lo", "*.la", ".deps", ".libs", ".dirstamp")
CONFIGURE = "--quiet --without-mpi --disable-program --disable-shared --with-pic"


def run(*command: str, cwd: Path) -> None:
    try:
        subprocess.run(command, cwd=cwd, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise CompileError(
            f"the C library did not build ({error}). docs/install.md lists what it needs."
        ) from error


class BuildWithLibrary(build_ext):
    def build_extension(self, ext: Extension) -> None:
        # A copy, because Autotools writes beside the sources, which may be configured already.
        with tempfile.TemporaryDirectory() as folder:
            tree = Path(folder)
            for name in ("configure.ac", "Makefile.am"):
                shutil.copy(ROOT / name, tree)
            for name in FOLDERS:
                shutil.copytree(ROOT / name, tree / name, ignore=PRODUCTS)
            run("autoreconf", "--install", cwd=tree)
            run("./configure", *CONFIGURE.split(), cwd=tree)
            run("make", f"-j{len(os.sched_getaffinity(0))}", cwd=tree)
            ext.extra_objects = [str(tree / ".libs" / "libshardloss.a")]
            self.force = True
            super().build_extension(ext)


native = Extension(
    "shardloss._native",
    sources=[f"src/python/native/{name}.c" for name in ("arguments", "fields", "module")],
    include_dirs=["include"],
    define_macros=[("Py_LIMITED_API", "0x030A0000"), ("SHARDLOSS_WITHOUT_MPI", None)],
    py_limited_api=True,
    libraries=["m", "dl", "pthread"],
    extra_compile_args=["-fvisibility=hidden"],
    # jobs/wheel/build puts oneDNN in lib/.
    extra_link_args=["-Wl,--exclude-libs,ALL,--enable-new-dtags,-rpath,$ORIGIN/lib"],
)
(version,) = re.findall(r"AC_INIT\(\[shardloss\], \[(.*?)\]", (ROOT / "configure.ac").read_text())

setup(
    version=version,
    ext_modules=[native],
    cmdclass={"build_ext": BuildWithLibrary},
    options={"bdist_wheel": {"py_limited_api": "cp310"}},
)
