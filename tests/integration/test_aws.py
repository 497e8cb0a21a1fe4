"""aws-stack.yaml, `check-aws` and Ray's own AWS node provider, against moto on loopback."""

import base64
import copy
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from urllib.request import ProxyHandler, build_opener

import boto3
import pytest
import yaml
from moto.core import DEFAULT_ACCOUNT_ID
from moto.server import ThreadedMotoServer
from moto.servicequotas.models import ServiceQuotasBackend
from moto.ssm.models import ssm_backends
from ray.autoscaler._private.aws import config as aws_config
from ray.autoscaler._private.aws import utils as aws_utils
from ray.autoscaler._private.aws.node_provider import AWSNodeProvider
from ray.autoscaler._private.commands import _bootstrap_config
from typer.testing import CliRunner

from iam_policies import enforce_role, get_role, is_allowed, list_statements
from process_utils import wait_until
from tst_search import UserError
from tst_search.cli.main import app
from tst_search.distributed.aws_preflight import run_checks

ROOT = Path(__file__).parents[2]
CONFIG = yaml.safe_load((ROOT / "cluster.yaml").read_text())
REGION, STACK = CONFIG["provider"]["region"], CONFIG["cluster_name"]
SPOT_QUOTA, ON_DEMAND_QUOTA = "L-3819A6DF", "L-DB2E81BA"


@pytest.fixture(scope="module")
def endpoint():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield "http://{}:{}".format(*server.get_host_and_port())
    server.stop()


@pytest.fixture
def account(endpoint, tmp_path, monkeypatch):
    """An empty account. moto lacks EC2's quotas and IAM's simulator, so those are stubs."""
    build_opener(ProxyHandler({})).open(f"{endpoint}/moto-api/reset", b"").close()
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in {
        "HOME": str(tmp_path),
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_DEFAULT_REGION": REGION,
    }.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(ROOT)
    monkeypatch.setattr(boto3, "DEFAULT_SESSION", boto3.Session())
    aws_utils.resource_cache.cache_clear()
    aws_utils.client_cache.cache_clear()

    quotas = {SPOT_QUOTA: 32, ON_DEMAND_QUOTA: 64}
    monkeypatch.setattr(
        ServiceQuotasBackend,
        "get_service_quota",
        lambda _, service_code, quota_code: {"QuotaName": quota_code, "Value": quotas[quota_code]},
    )

    def simulate_policy(params, **_):
        request = params["body"]
        is_passable = is_allowed(
            list_statements(request["PolicySourceArn"].rpartition("/")[2]),
            request["ActionNames.member.1"],
            request["ResourceArns.member.1"],
            {
                request["ContextEntries.member.1.ContextKeyName"]: request[
                    "ContextEntries.member.1.ContextKeyValues.member.1"
                ]
            },
        )
        results = [{"EvalDecision": "allowed" if is_passable else "implicitDeny"}]
        return SimpleNamespace(status_code=200), {"EvaluationResults": results}

    boto3.DEFAULT_SESSION.events.register(
        "before-call.iam.SimulatePrincipalPolicy", simulate_policy
    )
    return SimpleNamespace(quotas=quotas)


@pytest.fixture
def stack(account):
    """Deploy aws-stack.yaml, and return the ID of its image."""
    ec2 = boto3.client("ec2")
    image_id = ec2.register_image(Name="ubuntu-with-driver")["ImageId"]
    # moto lacks the public parameter that the template names, and its API reserves /aws.
    template = (ROOT / "aws-stack.yaml").read_text()
    boto3.client("ssm").put_parameter(Name="image", Value=image_id, Type="String")
    parameters = ssm_backends[DEFAULT_ACCOUNT_ID][REGION]._parameters
    parameters[re.search(r"Default: (/aws/\S+)", template)[1]] = parameters["image"]
    boto3.client("cloudformation").create_stack(
        StackName=STACK, TemplateBody=template, Capabilities=["CAPABILITY_IAM"]
    )
    return image_id


def start_autoscaler(config):
    """Resolve `config` as `ray up` does. Return a provider with the head's role, and the types."""
    config = _bootstrap_config(copy.deepcopy(config), no_config_cache=True)
    node_types = config["available_node_types"]
    head_config = config["head_node"] | node_types["head"]["node_config"]
    aws_utils.resource_cache.cache_clear()
    provider = AWSNodeProvider(config["provider"], config["cluster_name"])
    for resource in (provider.ec2, provider.ec2_fail_fast):
        enforce_role(resource.meta.client, get_role(head_config["IamInstanceProfile"])["RoleName"])
    return provider, node_types


def get_statuses(path="cluster.yaml"):
    return {check.name: (check.status, check.message) for check in run_checks(str(path))}


def test_template_passes_cfn_lint():
    command = [Path(sys.executable).with_name("cfn-lint"), ROOT / "aws-stack.yaml"]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr


def test_head_launches_tags_and_terminates_a_spot_worker(stack):
    provider, node_types = start_autoscaler(CONFIG)
    assert node_types["gpu"]["resources"].items() >= {"CPU": 8, "GPU": 1}.items()
    node_config = node_types["gpu"]["node_config"]
    [worker_id] = provider.create_node(node_config, {"ray-node-type": "worker"}, 1)
    assert provider.non_terminated_nodes({}) == [worker_id]
    provider.set_node_tags(worker_id, {"ray-node-status": "up-to-date"})

    worker = boto3.resource("ec2").Instance(worker_id)
    assert (worker.image_id, worker.instance_lifecycle) == (stack, "spot")
    user_data = worker.describe_attribute(Attribute="userData")["UserData"]["Value"]
    assert base64.b64decode(user_data).startswith(b"#cloud-config\n")
    provider.terminate_nodes([worker_id])
    assert not provider.non_terminated_nodes({})


def test_default_role_of_ray_cannot_launch_a_worker_with_a_profile(account, monkeypatch):
    """The setup of release 0.3.0, which shows that the evaluation can fail."""
    iam = boto3.client("iam")
    document = '{"Version":"2012-10-17","Statement":[{"Effect":"Allow","Action":["ec2:*","s3:*"],'
    policy = iam.create_policy(PolicyName="full", PolicyDocument=document + '"Resource":"*"}]}')
    monkeypatch.setattr(aws_config.cwh, "resolve_policy_arns", lambda *_: [policy["Policy"]["Arn"]])
    monkeypatch.setattr(aws_config, "time", SimpleNamespace(sleep=lambda _: None))
    config = copy.deepcopy(CONFIG)
    image_id = boto3.client("ec2").register_image(Name="image")["ImageId"]
    for node_type in config["available_node_types"].values():
        del node_type["node_config"]["LaunchTemplate"]
        node_type["node_config"]["ImageId"] = image_id
    worker_config = config["available_node_types"]["gpu"]["node_config"]
    worker_config["IamInstanceProfile"] = {"Name": "ray-autoscaler-v1"}
    provider, node_types = start_autoscaler(config)
    with pytest.raises(PermissionError, match="iam:PassRole"):
        provider.create_node(node_types["gpu"]["node_config"], {}, 1)


def test_roles_reach_nothing_outside_the_cluster(stack):
    provider, node_types = start_autoscaler(CONFIG)
    [other] = boto3.resource("ec2").create_instances(ImageId=stack, MinCount=1, MaxCount=1)
    with pytest.raises(PermissionError, match="ec2:TerminateInstances"):
        provider.terminate_nodes([other.id])
    with pytest.raises(PermissionError, match="ec2:CreateTags"):
        provider.ec2.create_tags(
            Resources=[other.id], Tags=[{"Key": "ray-cluster-name", "Value": STACK}]
        )
    head_profile = node_types["head"]["node_config"]["IamInstanceProfile"]
    worker_config = node_types["gpu"]["node_config"]
    with pytest.raises(PermissionError, match="iam:PassRole"):
        provider.create_node(worker_config | {"IamInstanceProfile": head_profile}, {}, 1)

    [bucket] = [f"arn:aws:s3:::{b['Name']}" for b in boto3.client("s3").list_buckets()["Buckets"]]
    head, worker = (
        list_statements(get_role(profile)["RoleName"])
        for profile in (head_profile, worker_config["IamInstanceProfile"])
    )
    for statements in (head, worker):
        assert is_allowed(statements, "s3:ListBucket", bucket)
        for action in ("s3:GetObject", "s3:PutObject", "s3:DeleteObject"):
            assert is_allowed(statements, action, f"{bucket}/yelp/results.json")
            assert not is_allowed(statements, action, f"{bucket}-other/results.json")
    assert not is_allowed(worker, "ec2:DescribeInstances", "*")


def test_check_passes_and_names_the_bucket_image_and_quota(stack):
    result = CliRunner().invoke(app, ["check-aws"])
    assert result.exit_code == 0, result.output
    assert [line.split()[0] for line in result.output.splitlines()] == ["ok"] * 7
    for expected in (f"s3://{STACK}-{DEFAULT_ACCOUNT_ID}-{REGION}/", stack, "4 of 8 g5.2xlarge"):
        assert expected in result.output
    assert not [*boto3.resource("ec2").instances.all()]


def test_check_names_each_fault_and_its_remedy(account, stack, tmp_path, monkeypatch):
    account.quotas[SPOT_QUOTA] = 0  # as in a new account
    iam = boto3.client("iam")
    for role in iam.list_roles()["Roles"]:
        for name in iam.list_role_policies(RoleName=role["RoleName"])["PolicyNames"]:
            iam.delete_role_policy(RoleName=role["RoleName"], PolicyName=name)
    boto3.client("ec2").deregister_image(ImageId=stack)
    [bucket] = boto3.resource("s3").buckets.all()
    bucket.delete()
    monkeypatch.chdir(tmp_path)

    statuses = get_statuses(ROOT / "cluster.yaml")
    for name, cause in {
        "files": "root of a checkout",
        "bucket": "NoSuchBucket",
        "roles": "lacks iam:PassRole",
        "image": "Deploy the stack again",
        "quota": f"{SPOT_QUOTA} --desired-value 64`. Or use your on-demand quota",
    }.items():
        assert statuses[name][0] == "failed" and cause in statuses[name][1]
    assert CliRunner().invoke(app, ["check-aws", str(ROOT / "cluster.yaml")]).exit_code == 2


def test_check_ends_at_a_missing_stack_or_missing_credentials(account, monkeypatch):
    *_, (name, (status, message)) = get_statuses().items()
    assert (name, status) == ("stack", "failed") and "aws cloudformation deploy" in message
    for variable in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(variable)
    monkeypatch.setattr(boto3, "DEFAULT_SESSION", None)
    *_, (name, (status, message)) = get_statuses().items()
    assert (name, status) == ("credentials", "failed") and "locate credentials" in message


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not a Ray cluster file"),
        ("provider: [", "not a Ray cluster file"),
        ("provider: {type: aws}", "lacks the key 'cluster_name'"),
        ((ROOT / "examples/lab-cluster.yaml").read_text(), "is local, not aws"),
    ],
    ids=["empty", "syntax", "key", "lab"],
)
def test_check_rejects_another_file(text, cause, tmp_path):
    (tmp_path / "file.yaml").write_text(text)
    with pytest.raises(UserError, match=cause):
        get_statuses(tmp_path / "file.yaml")


def write_stubs(directory, **bodies):
    """Return an environment whose PATH has only bash and a script for each of `bodies`."""
    for name, body in bodies.items():
        (directory / name).write_text(f"#!/bin/bash\n{body}\n")
        (directory / name).chmod(0o755)
    for name in ("bash", "timeout"):
        (directory / name).symlink_to(shutil.which(name))
    return {"PATH": str(directory)}


@pytest.mark.parametrize(
    ("raylet_spans", "expected_seconds"),
    [([], 2400), ([(900, 5000)], 5300), ([(10, 600), (800, 3000)], 3300)],
    ids=["never-starts", "loses-head", "restarts"],
)
def test_worker_powers_off_without_a_raylet(raylet_spans, expected_seconds, tmp_path):
    node_config = CONFIG["available_node_types"]["gpu"]["node_config"]
    assert node_config["InstanceInitiatedShutdownBehavior"] == "terminate"
    [script] = yaml.safe_load(node_config["UserData"])["write_files"]
    is_running = "||".join(f"({start}<=now && now<={end})" for start, end in raylet_spans) or "0"
    simulation = f"""now=0
        sleep() {{ now=$((now + $1)); }}
        pgrep() {{ [ "$*" = "-x raylet" ] && (({is_running})); }}
        poweroff() {{ echo $now > result; }}
        """
    command = ["bash", "-c", simulation + script["content"]]
    subprocess.run(command, cwd=tmp_path, env=write_stubs(tmp_path), check=True)
    result = tmp_path / "result"
    wait_until(lambda: result.exists() and result.read_text(), 30)
    assert int(result.read_text()) == expected_seconds


def test_first_boot_waits_for_the_apt_lock(tmp_path):
    fail_twice = 'echo "$2" >> calls; mapfile calls < calls; ((${#calls[@]} > 2)) || exit 100'
    environment = write_stubs(tmp_path, sudo=fail_twice, sleep="")
    command = ["bash", "-c", CONFIG["initialization_commands"][0]]
    subprocess.run(command, cwd=tmp_path, env=environment, check=True)
    assert (tmp_path / "calls").read_text().split() == ["update"] * 3 + ["install"]
