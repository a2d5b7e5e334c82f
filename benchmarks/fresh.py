"""A new process, from start to finish: three priors on diabetes with a LOO table, against Bambi with nutpie.

Also how long Ctrl-C takes to stop a run, and the memory that LOO and prediction need.

    python -m benchmarks.fresh
"""

import os
import signal
import subprocess
import sys
import tempfile
import time

from benchmarks.measure import format_duration, print_heading, print_row, time_call

BAYESLSQ = """
import bayeslsq as bl
result = bl.compare("progression ~ .", bl.load_example("diabetes"), random_seed=1)
str(result)
print(result.summary["elpd_loo"].iloc[0])
"""
BAMBI = """
import arviz as az, bambi as bmb
from sklearn.datasets import load_diabetes
data = load_diabetes(as_frame=True).frame
formula = "target ~ " + " + ".join(data.columns[:-1])
priors = {
    "flat": bmb.Prior("Flat"),
    "normal": bmb.Prior("Normal", mu=0, sigma=350),
    "laplace": bmb.Prior("Laplace", mu=0, b=250),
}
fits = {}
for name, prior in priors.items():
    model = bmb.Model(formula, data, priors={"common": prior})
    fits[name] = model.fit(chains=4, inference_method="nutpie", progressbar=False, random_seed=1)
    model.compute_log_likelihood(fits[name])
print(az.compare(fits, round_to="none").loc["flat", "elpd"])
"""
SETUP = """
import resource, time, bayeslsq as bl
from benchmarks.measure import simulate_data
"""
MEMORY = """
X, y = simulate_data({rows}, 20, 0.5, 5)
model = bl.Model(X[:100_000], y[:100_000], prior=bl.Laplace())
idata = model.sample(random_seed=1)
start = time.perf_counter()
model.{call}
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3)
"""
INTERRUPTED = """
model = bl.Model(*simulate_data({shape}, 0.5, 5), prior=bl.Laplace())
bl.Model(*simulate_data(20, 50, 0.5, 5), prior=bl.Laplace()).sample()
print(flush=True)
try:
    model.sample({draws}, method="{method}")
except KeyboardInterrupt:
    print("stopped", flush=True)
"""


def run_script(script, cache_directory=None):
    environment = dict(os.environ)
    if cache_directory:
        environment |= {
            "NUMBA_CACHE_DIR": cache_directory,
            "PYTENSOR_FLAGS": f"base_compiledir={cache_directory}",
        }
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    process = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    if process.returncode:
        raise SystemExit(process.stderr)
    return [float(word) for word in process.stdout.splitlines()[-1].split()]


def compare_with_bambi():
    print_heading("A new process", "Caches", "bayeslsq", "Bambi + nutpie", "Ratio")
    with tempfile.TemporaryDirectory() as cache_directory:
        for label, repeats in (("empty", 1), ("warm", 2)):
            (output, seconds), (peer_output, peer_seconds) = (
                min(
                    (time_call(lambda s=script: run_script(s, cache_directory)) for _ in range(repeats)),
                    key=lambda run: run[1],
                )
                for script in (BAYESLSQ, BAMBI)
            )
            if abs(output[0] - peer_output[0]) > 1:
                raise SystemExit(f"The flat prior's LOO scores disagree: {output[0]} and {peer_output[0]}")
            print_row(
                label,
                format_duration(seconds),
                format_duration(peer_seconds),
                f"{peer_seconds / seconds:.1f} x",
            )


def measure_memory():
    print_heading("Laplace prior, 20 columns, 4,000 draws", "Job", "Time", "Peak memory of the process")
    for job, rows, call in (("LOO", 100_000, "loo(idata)"), ("Prediction", 1_000_000, "predict(idata, X)")):
        seconds, peak_megabytes = run_script(SETUP + MEMORY.format(rows=rows, call=call))
        print_row(f"{job}, {rows:,} rows", format_duration(seconds), f"{peak_megabytes:.0f} MB")


def measure_interruption():
    print_heading("Ctrl-C", "Run", "Stops after")
    for shape, draws, method, delay_seconds in (
        ("2_000, 500", 200_000, "gibbs", 3),
        ("500, 5_000", 1000, "gibbs", 5),
        ("2_000, 200", 100_000, "nuts", 15),
    ):
        script = SETUP + INTERRUPTED.format(shape=shape, draws=draws, method=method)
        with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True) as process:
            process.stdout.readline()
            time.sleep(delay_seconds)
            process.send_signal(signal.SIGINT)
            answer, seconds = time_call(process.stdout.readline)
        print_row(
            f"{method}, {shape.replace(', ', ' x ').replace('_', ',')}",
            format_duration(seconds) if answer else "did not stop",
        )


def main():
    compare_with_bambi()
    measure_memory()
    measure_interruption()


if __name__ == "__main__":
    main()
