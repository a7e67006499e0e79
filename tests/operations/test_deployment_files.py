"""Each file goes through its own tool. None of this needs a container engine or a cluster."""

import json
import re
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
import yaml

from app.server.run import SHUTDOWN_SECONDS
from app.server.storage import CONTROL_CONNECTIONS
from app.store.control import POOL_SIZE
from tests.support.tools import ROOT, require

CHART = ROOT / "deploy/helm/gatepost"
CHART_NEEDS = {
    "image": {"repository": "registry.example.com/gatepost"},
    "publicUrl": "https://mcp.example.com",
    "existingSecret": "gatepost-secrets",
}
APPLY = {"file": "tenants: {}\n", "packs": {"packs/a.yaml": "name: a\n"}, "existingSecret": "admin-urls"}
COMPOSE_NEEDS = {
    "POSTGRES_PASSWORD": "password",
    "GATEPOST_SECRET_KEY": "k" * 32,
    "GATEPOST_PUBLIC_URL": "https://mcp.example.com",
    "TLS_CERTIFICATE": "./cert.pem",
    "TLS_KEY": "./key.pem",
}


def tool(program, *arguments, **options):
    return subprocess.run([require(program), *arguments], text=True, capture_output=True, **options)


def output(done):
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def without(mapping, name):
    return {key: value for key, value in mapping.items() if key != name}


def compose(folder, variables, *options):
    """On a copy, so that a developer's own .env plays no part."""
    shutil.copy(ROOT / "docker-compose.yml", folder)
    return tool(
        "docker-compose", *options, "config", "--format=json", cwd=folder, env={"HOME": str(folder), **variables}
    )


def render(values, *options):
    return tool("helm", "template", "team", CHART, "--values", "-", *options, input=json.dumps(values))


def by_kind(values):
    return {each["kind"]: each["spec"] for each in yaml.safe_load_all(output(render(CHART_NEEDS | values)))}


@pytest.mark.parametrize("name", COMPOSE_NEEDS)
def test_compose_has_no_default_secrets(tmp_path, name):
    done = compose(tmp_path, without(COMPOSE_NEEDS, name))
    assert done.returncode
    assert name in done.stderr


def test_compose_fits_the_nginx_configuration_that_it_mounts(tmp_path):
    services = json.loads(output(compose(tmp_path, COMPOSE_NEEDS)))["services"]
    proxy = services.pop("proxy")
    [mount], [port] = proxy["volumes"], proxy["ports"]
    nginx = (ROOT / Path(mount["source"]).relative_to(tmp_path)).read_text()
    assert f"listen {port['target']} ssl;" in nginx
    assert [secret["target"] for secret in proxy["secrets"]] == re.findall(r"ssl_certificate\w* (\S+);", nginx)
    gateways = re.findall(r"server (\S+):8000", nginx)
    assert sorted(services) == [*gateways, "postgres"]
    for name in gateways:
        assert services[name]["environment"]["GATEPOST_TRUSTED_PROXIES"] == proxy["networks"]["front"]["ipv4_address"]
        assert services[name]["networks"]["front"]["ipv4_address"]
    assert not any("ports" in service for service in services.values())


@pytest.mark.parametrize("is_on", [False, True])
def test_the_chart_is_valid_kubernetes(tmp_path, is_on):
    values = CHART_NEEDS | {"ingress": {"enabled": is_on, "tlsSecret": "tls"}, "autoscaling": {"enabled": is_on}}
    values |= {"apply": APPLY} if is_on else {}
    (tmp_path / "values.json").write_text(json.dumps(values))
    output(tool("helm", "lint", "--strict", CHART, "--values", tmp_path / "values.json"))
    (tmp_path / "all.yaml").write_text(output(render(values)))
    assert output(tool("kubernetes-validate", "--strict", tmp_path / "all.yaml")).count("passed") == (7 if is_on else 3)


def test_the_chart_probes_drains_and_takes_secrets_by_reference():
    deployment = by_kind({"settings": {"GATEPOST_MAX_STREAMS": 1_000_000}})["Deployment"]
    pod = deployment["template"]["spec"]
    [container] = pod["containers"]
    assert deployment["replicas"] == 2
    assert container["image"].endswith(f":{version('gatepost')}")
    assert container["envFrom"] == [{"secretRef": {"name": "gatepost-secrets"}}]
    assert {"name": "GATEPOST_MAX_STREAMS", "value": "1000000"} in container["env"]
    assert container["livenessProbe"]["httpGet"]["path"] == "/healthz"
    assert container["readinessProbe"]["httpGet"]["path"] == "/readyz"
    pause = int(container["lifecycle"]["preStop"]["exec"]["command"][1])
    assert pod["terminationGracePeriodSeconds"] > pause + SHUTDOWN_SECONDS


def test_compose_applies_a_file_on_request_and_keeps_its_secrets_from_the_gateways(tmp_path):
    (tmp_path / "apply.env").write_text("ADMIN_URL=secret\n")
    services = json.loads(output(compose(tmp_path, COMPOSE_NEEDS, "--profile=apply")))["services"]
    apply, gateway = services["apply"], services["gateway-1"]
    [mount] = apply["volumes"]
    assert apply["entrypoint"] == ["gatepost", "apply", f"{mount['target']}/gatepost.yaml", "--yes"]
    assert (mount["source"], mount["read_only"]) == (str(tmp_path / "deployment"), True)
    assert apply["environment"] == gateway["environment"] | {"ADMIN_URL": "secret"}
    assert "ADMIN_URL" not in gateway["environment"]
    assert apply["networks"].keys() == gateway["networks"].keys()
    assert apply["restart"] == "no"


@pytest.mark.parametrize("prune", [False, True])
def test_the_chart_applies_a_file_with_its_packs(tmp_path, prune):
    (tmp_path / "b").write_bytes(b"name: b\r\n# {{ kept }}")
    values = CHART_NEEDS | {"apply": APPLY | {"prune": prune}}
    rendered = output(render(values, "--set-file", f"apply.packs.packs/b\\.yaml={tmp_path / 'b'}"))
    objects = {each["kind"]: each for each in yaml.safe_load_all(rendered)}
    job, files = objects["Job"], objects["ConfigMap"]
    pod = job["spec"]["template"]
    [container] = pod["spec"]["containers"]
    [gateway] = objects["Deployment"]["spec"]["template"]["spec"]["containers"]
    assert job["metadata"]["annotations"]["helm.sh/hook"] == "post-install,post-upgrade"
    assert container["args"] == ["apply", "/deployment/gatepost.yaml", "--yes", *["--prune"] * prune]
    assert {"name": "deployment", "mountPath": "/deployment"} in container["volumeMounts"]
    [volume] = [each["configMap"] for each in pod["spec"]["volumes"] if each["name"] == "deployment"]
    assert volume["name"] == files["metadata"]["name"]
    assert {each["path"]: files["data"][each["key"]] for each in volume["items"]} == {
        "gatepost.yaml": APPLY["file"],
        "packs/b.yaml": "name: b\r\n# {{ kept }}",
        **APPLY["packs"],
    }
    assert all(container[key] == gateway[key] for key in ("image", "env", "securityContext"))
    assert container["envFrom"] == [{"secretRef": {"name": "admin-urls"}}, *gateway["envFrom"]]
    assert not objects["Service"]["spec"]["selector"].items() <= pod["metadata"]["labels"].items()


def test_the_autoscaler_alone_sets_the_replicas_and_the_ingress_serves_the_public_host():
    specs = by_kind({"autoscaling": {"enabled": True}, "ingress": {"enabled": True}})
    assert "replicas" not in specs["Deployment"]
    assert specs["Ingress"]["rules"][0]["host"] == "mcp.example.com"


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        *((without(CHART_NEEDS, name), name) for name in CHART_NEEDS),
        (CHART_NEEDS | {"settings": {"GATEPOST_SECRET_KEY": "k"}}, "is a secret"),
        (CHART_NEEDS | {"apply": APPLY | {"packs": {"../a.yaml": ""}}}, "below the deployment file"),
        (CHART_NEEDS | {"apply": APPLY | {"prune": "false"}}, "prune"),
    ],
)
def test_the_chart_refuses_missing_values_and_inline_secrets(values, complaint):
    done = render(values)
    assert done.returncode
    assert complaint in done.stderr


def test_the_defaults_fit_the_connections_of_a_default_postgresql():
    values = yaml.safe_load((CHART / "values.yaml").read_text())
    during_a_rollout = max(values["replicas"], values["autoscaling"]["maxReplicas"]) + 1
    services = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
    in_compose = sum("build" in each for each in services.values())
    for processes in (during_a_rollout, in_compose):
        # PostgreSQL keeps 3 of its 100 for superusers, and a command needs a pool too.
        assert 0 < processes * CONTROL_CONNECTIONS <= 97 - POOL_SIZE
    for page in ("docs/deployment.md", "docs/limits.md", "docker-compose.yml", "deploy/helm/gatepost/values.yaml"):
        assert re.search(rf"(?i)up to {CONTROL_CONNECTIONS}\b", (ROOT / page).read_text())


def test_systemd_accepts_the_unit(tmp_path):
    unit = tmp_path / "gatepost.service"
    shipped = (ROOT / "deploy/gatepost.service").read_text()
    unit.write_text(shipped.replace("/opt/gatepost/bin", str(Path(sys.executable).parent)))
    done = tool("systemd-analyze", "verify", unit)
    output(done)
    # A misspelled directive is only a warning.
    assert "gatepost.service" not in done.stderr
    output(tool("systemd-analyze", "security", "--offline=true", "--threshold=20", unit))
