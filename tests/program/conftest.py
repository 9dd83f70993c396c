import pytest

pytest.register_assert_rewrite("program_harness", "program_reference")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
