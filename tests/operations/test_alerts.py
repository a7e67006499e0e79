import re
import subprocess

import pytest
import yaml

from tests.support.client import http
from tests.support.tools import ROOT, require

RULES = ROOT / "deploy/alerts.yml"
ALERTS = {rule["alert"]: rule for rule in yaml.safe_load(RULES.read_text())["groups"][0]["rules"]}
CALLS = 'gatepost_calls_total{{tenant="acme", outcome="{}"}}'
HEALTHY = {
    'up{job="gatepost"}': "1x30",
    "gatepost_ready": "1x30",
    CALLS.format("ok"): "0+10x30",
    "gatepost_log_lines_dropped": "0x30",
}
# What sets each off, and the labels that it then has.
TROUBLE = {
    "GatepostDown": ('up{job="gatepost"}', "0x30", {"job": "gatepost"}),
    "GatepostRefusingCalls": ("gatepost_ready", "0x30", {}),
    "GatepostControlOutages": (CALLS.format("control_unavailable"), "0+1x30", {}),
    "GatepostInternalErrors": (CALLS.format("internal_error"), "0+1x30", {}),
    "GatepostTenantDatabaseUnavailable": (CALLS.format("database_unavailable"), "0+1x30", {"tenant": "acme"}),
    "GatepostTenantAtItsLimits": (CALLS.format("rate_limited"), "0+10x30", {"tenant": "acme"}),
    "GatepostLogLinesDropped": ("gatepost_log_lines_dropped", "0+1x30", {}),
}


@pytest.mark.parametrize("name", ALERTS)
def test_an_alert_fires_for_its_trouble_alone(name, tmp_path):
    series, values, labels = TROUBLE[name]
    firing = [{"exp_labels": ALERTS[name]["labels"] | labels, "exp_annotations": ALERTS[name]["annotations"]}]
    case = {
        "interval": "1m",
        "input_series": [{"series": key, "values": each} for key, each in (HEALTHY | {series: values}).items()],
        "alert_rule_test": [
            {"eval_time": "25m", "alertname": alert, "exp_alerts": firing if alert == name else []} for alert in ALERTS
        ],
    }
    (tmp_path / "case.yml").write_text(yaml.safe_dump({"rule_files": [str(RULES)], "tests": [case]}))
    done = subprocess.run([require("promtool"), "test", "rules", tmp_path / "case.yml"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_rules_name_metrics_that_exist(own_deployment):
    gateway = own_deployment.serve(GATEPOST_METRICS_TOKEN="m")
    served = http.get(f"{gateway.url}/metrics", headers={"authorization": "Bearer m"}).text
    assert [name for name in re.findall(r"gatepost_\w+", RULES.read_text()) if f"# TYPE {name} " not in served] == []
