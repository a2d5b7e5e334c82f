import os
import signal

import pytest
from hypothesis import settings
from reference import MISSING_REFERENCE_REASON

os.environ.setdefault("MPLBACKEND", "Agg")
# A shell starts background jobs with SIGINT ignored, and some tests send it.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Under CI, report a skip as a failure unless its reason is that the reference data are absent."""
    report = yield
    if report.skipped and os.environ.get("CI") and MISSING_REFERENCE_REASON not in str(report.longrepr):
        report.outcome = "failed"
    return report
