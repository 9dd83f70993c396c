"""The programs that the library builds, read from its own lists of sources."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
KERNELS = ROOT / "kernels"


def job_constants(prefix):
    """The plain numbers that kernels/job.h defines as PREFIX_NAME, by name."""
    found = re.findall(
        rf"^#define {prefix}_(\w+) (\d\w*)", (KERNELS / "job.h").read_text(), re.MULTILINE
    )
    return {name.lower(): int(value, 0) for name, value in found}


def gpu_programs():
    """The whole source of each program that is not the cpu walker's, by its last file's stem."""
    files = {path.name.replace(".", "_"): path for path in KERNELS.rglob("*.*")}
    header = (ROOT / "src/loss/walker.h").read_text().replace("\\\n", "")
    terms = re.search(r"#define SL_TERM_SOURCES\(\.\.\.\)(.*)", header)[1]
    programs = {}
    for path in sorted((ROOT / "src").rglob("*.c")):
        text = re.sub(
            r"SL_TERM_SOURCES\((.*?)\)", terms.replace("__VA_ARGS__", r"\1"), path.read_text()
        )
        for names in re.findall(r"\{([\w\s,]+_cl),\s*NULL\s*\}", text):
            parts = [files[name] for name in ["portable_h", *re.findall(r"\w+", names)]]
            if parts[-1].parent.name != "cpu":
                programs[parts[-1].stem] = "".join(
                    f'#line 1 "{part.name}"\n{part.read_text()}' for part in parts
                )
    return programs
