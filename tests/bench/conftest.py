import pytest
from bench_harness import ROOT, run


@pytest.fixture(scope="session")
def corrupter(tmp_path_factory):
    """The library that corrupt.c makes."""
    library = tmp_path_factory.mktemp("corrupt") / "corrupt.so"
    source = ROOT / "tests/bench/corrupt.c"
    done = run(["mpicc", "-shared", "-fPIC", f"-I{ROOT}/include", source, "-o", library, "-ldl"])
    assert done.returncode == 0, done.stderr
    return library
