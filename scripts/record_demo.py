"""Records the run that `modeltop demo` plays: a real imatrix of SmolLM2, from a cold start.

    python scripts/record_demo.py FOLDER

FOLDER is what scripts/smollm2.py made. The bundled record was made with reads held to 32 MiB/s by a cgroup, so that
the load lasts long enough to watch.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

DEMO = Path(__file__).resolve().parents[1] / "src/modeltop/demo/imatrix"
COMMAND = "llama-imatrix -m smol-f16.gguf -f calibration.txt -c 128 -b 128 -t 2 --chunks 72 -o smol.imatrix.gguf"
ABOUT_THE_MACHINE = ("folder", "machine", "boot", "log_source", "environment")


def drop_from_cache(path: Path) -> None:
    """Makes the next read of this file come from the disk."""
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def copy_anonymously(record: Path, target: Path, **about_the_run: str) -> None:
    """Copies a record, less what tells of the machine that made it."""

    def anonymous(fields: dict[str, object]) -> dict[str, object]:
        kept = {key: value for key, value in fields.items() if key not in ABOUT_THE_MACHINE}
        return kept | about_the_run if "format" in kept else kept

    target.mkdir(parents=True, exist_ok=True)
    (target / "run.json").write_text(json.dumps(anonymous(json.loads((record / "run.json").read_text())), indent=1))
    samples = (anonymous(json.loads(line)) for line in (record / "samples.jsonl").read_text().splitlines())
    (target / "samples.jsonl").write_text("".join(json.dumps(one, separators=(",", ":")) + "\n" for one in samples))
    (target / "output.log").write_bytes((record / "output.log").read_bytes())


def main(folder: Path) -> None:
    """Records an imatrix of the SmolLM2 in this folder."""
    drop_from_cache(folder / "smol-f16.gguf")
    with tempfile.TemporaryDirectory() as home:
        environment = os.environ | {"MODELTOP_HOME": home}
        subprocess.run(["modeltop", "run", "--plain", "--", *COMMAND.split()], cwd=folder, env=environment, check=True)
        copy_anonymously(next(Path(home, "runs").iterdir()), DEMO, id="demo", label="recording")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
