"""Checks that `shardloss loss` gives transformers' loss on the files that save.py wrote."""

import argparse
import json
import subprocess
import sys
from pathlib import Path

TOLERANCE = 1e-4


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--program", default="shardloss")
    parser.add_argument("--ranks", type=int, nargs="+", default=[1, 2, 3])
    arguments = parser.parse_args()

    expected = json.loads((arguments.folder / "expected.json").read_text())
    print(f"transformers  {expected['loss']:.6f}")
    files = [f"--{name}={arguments.folder / name}.npy" for name in ("logits", "labels")]
    failures = 0
    for ranks in arguments.ranks:
        launch = ["mpirun", "--oversubscribe", "-np", str(ranks), arguments.program]
        found = json.loads(subprocess.check_output([*launch, "loss", *files, "--json"]))
        loss = float("nan") if found["loss"] is None else found["loss"]
        gap = abs(loss - expected["loss"])
        right = gap <= TOLERANCE and found["count"] == expected["count"]
        failures += not right
        print(f"ranks: {ranks:<6} {loss:.6f}  off by {gap:.1e}  {'ok' if right else 'WRONG'}")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
