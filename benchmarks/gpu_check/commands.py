"""The CUDA tests and the README's main job, which need only succeed."""

import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

from benchmarks.gpu_check.sizes import Sizes

ROOT = Path(__file__).parents[2]
TEST_PROCESSES = 8


def cuda_tests(sizes: Sizes) -> dict[str, int]:
    return _tests("tests/algorithms/test_cuda.py", TEST_PROCESSES if sizes.device == "cuda" else 0)


def warp_tests(sizes: Sizes) -> dict[str, int]:
    """In one process, since several would each compile the same kernels."""
    return _tests("tests/tasks/test_warp.py", 0)


def _tests(file: str, processes: int) -> dict[str, int]:
    """A skipped test counts as one that did not pass."""
    with tempfile.TemporaryDirectory() as folder:
        results = Path(folder) / "results.xml"
        pytest = [sys.executable, "-m", "pytest", "-q", f"-n{processes}", f"--junitxml={results}"]
        subprocess.run([*pytest, file], cwd=ROOT)
        counts = ElementTree.parse(results).getroot()[0].attrib
    return {
        "tests": int(counts["tests"]),
        "not_passed": sum(int(counts[each]) for each in ("failures", "errors", "skipped")),
    }


def readme_job(readme: str, cut: bool) -> list[list[str]]:
    """Python's arguments for each `lit-saferl` command and Python example before the first heading."""
    opening = readme.split("\n## ")[0].replace("\\\n", " ")
    commands = [shlex.split(line, comments=True) for line in re.findall(r"^\$ lit-saferl (.*)", opening, re.MULTILINE)]
    if cut:
        for number, command in enumerate(commands, 1):
            command += ["--report.episodes=2", *[f"--model.total_steps={1024 * number}"] * (command[0] == "fit")]
    examples = re.findall(r"```python\n(.*?)```", opening, re.DOTALL)
    return [["-m", "lit_saferl", *command] for command in commands] + [["-c", example] for example in examples]


def readme(sizes: Sizes) -> dict[str, int]:
    job = readme_job((ROOT / "README.md").read_text(), sizes.cuts_readme)
    with tempfile.TemporaryDirectory() as folder:
        statuses = [subprocess.run([sys.executable, *arguments], cwd=folder).returncode for arguments in job]
    return {"commands": len(job), "failed": sum(map(bool, statuses))}
