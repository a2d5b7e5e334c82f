"""The false positive rate of the assumption checks, and their power against injected violations.

Run as `python -m benchmarks.assumptions`.
"""

import pandas as pd

from tests.assumption_scenarios import VALID_SCENARIOS, VIOLATION_SCENARIOS, simulate_flags


def main() -> None:
    """Print both tables."""
    flags = {name: simulate_flags(scenario, 200) for name, scenario in VALID_SCENARIOS.items()}
    rates = {name: table.assign(any=table.any(axis=1)).mean() for name, table in flags.items()}
    print("Fraction of 200 valid data sets that are flagged")
    print(pd.DataFrame(rates).T.to_string(float_format="{:.1%}".format))
    print("\nFraction of 100 data sets in which the injected violation is flagged")
    for name, (assumption, scenario) in VIOLATION_SCENARIOS.items():
        print(f"{assumption:<22}{name:<30}{simulate_flags(scenario, 100)[assumption].mean():.0%}")


if __name__ == "__main__":
    main()
