"""Run every speed benchmark in sequence. It takes about an hour and needs an idle machine.

uv run --group bench python -m benchmarks
"""

import subprocess
import sys

for name in (
    "sampling",
    "estimators",
    "interfaces",
    "fresh",
    "streaming",
    "paths",
    "scale",
    "selection",
    "econometrics",
    "noise",
    "mixed_models",
    "group_sampling",
):
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
