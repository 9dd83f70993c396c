"""A wheel built from the source distribution works in a new environment outside the checkout."""

import re
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]


def test_wheel(tmp_path):
    def run(*command, cwd=tmp_path):
        return subprocess.check_output(command, cwd=cwd, text=True)

    sdist = "import sys, setuptools.build_meta as backend; backend.build_sdist(sys.argv[1])"
    run(sys.executable, "-c", sdist, tmp_path, cwd=ROOT)
    pip, offline = (sys.executable, "-m", "pip"), ("--no-index", "--no-deps", "--no-cache-dir")
    run(*pip, "wheel", *offline, "--no-build-isolation", *tmp_path.glob("*.tar.gz"))
    (wheel,) = tmp_path.glob("*.whl")
    names = zipfile.ZipFile(wheel).namelist()
    assert [name for name in names if ".so" in name] == ["shardloss/_native.abi3.so"]
    assert "-cp310-abi3-" in wheel.name
    assert "shardloss/py.typed" in names

    python = tmp_path / "new" / "bin" / "python"
    run(sys.executable, "-m", "venv", "--without-pip", "new")
    run(*pip, "--python", python, "install", *offline, wheel)
    for folder in Path(np.__file__).parents[1].glob("numpy*"):
        (tmp_path / folder.name).symlink_to(folder)
    (module,) = (tmp_path / "new").rglob("_native.abi3.so")
    needed = set(re.findall(r"NEEDED +lib(\w+)", run("objdump", "-p", module)))
    assert {"c"} <= needed <= {"c", "m", "dl", "pthread"}
    script = "import shardloss as s; print(s.__file__, s.cross_entropy([[0.0, 0.0]], [1]).loss)"
    file, loss = run(python, "-c", script).rsplit(maxsplit=1)
    assert Path(file).is_relative_to(tmp_path / "new")
    assert abs(float(loss) - np.log(2)) < 1e-12
