"""The Ray that keepseg starts for itself."""

from pathlib import Path

import psutil


def test_it_keeps_no_autoscaler_or_dashboard(cluster):
    children = [child.as_dict(["cmdline"]) for child in psutil.Process().children()]
    programs = {Path(word).name for child in children for word in (child["cmdline"] or [])[:3]}
    assert {"raylet", "log_monitor.py"} <= programs
    assert not programs & {"monitor.py", "dashboard.py"}
