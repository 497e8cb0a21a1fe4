"""`check-aws`: read-only checks of an AWS account against a cluster file, before `ray up`."""

import re
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

import boto3
import yaml
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from tst_search.errors import UserError

_ACCESS_DENIED_CODES = ("AccessDenied", "AccessDeniedException", "UnauthorizedOperation")
# The codes of EC2's vCPU quotas by instance family, as (on-demand, spot). The first match applies.
_QUOTA_CODES = {
    r"g\d|gr\d|vt\d": ("L-DB2E81BA", "L-3819A6DF"),
    r"p[234]": ("L-417A185B", "L-7212CCBC"),
    r"p5": ("L-417A185B", "L-C4BD4855"),
    r"[acdhimrtz]\d": ("L-1216C47A", "L-34B43A08"),
}


class CheckResult(NamedTuple):
    """The result of one check. It is `unknown` if the user may not make the request."""

    name: str
    status: Literal["ok", "failed", "unknown"]
    message: str


class _UndecidableError(Exception):
    """A check has no information to go by."""


def run_checks(cluster_file: str) -> Iterator[CheckResult]:
    """Check the files, credentials, stack, bucket, roles, image and quota of `cluster_file`.

    The checks end early if the credentials or the stack are missing.

    Raises:
        UserError: If `cluster_file` is not a Ray cluster file for AWS.
    """
    account = _Account(cluster_file)
    checks: dict[str, Callable[[], str]] = {
        "files": account.check_files,
        "credentials": account.check_credentials,
        "stack": account.check_stack,
        "bucket": account.check_bucket,
        "roles": account.check_roles,
        "image": account.check_images,
        "quota": account.check_quotas,
    }
    for name, check in checks.items():
        try:
            result = CheckResult(name, "ok", check())
        except ClientError as error:
            is_denied = error.response["Error"]["Code"] in _ACCESS_DENIED_CODES
            result = CheckResult(name, "unknown" if is_denied else "failed", str(error))
        except _UndecidableError as error:
            result = CheckResult(name, "unknown", str(error))
        except (BotoCoreError, UserError) as error:
            result = CheckResult(name, "failed", str(error))
        yield result
        if result.status == "failed" and name in ("credentials", "stack"):
            return


class _Account:
    """Each `check_` method returns what it found, or raises an error that names the remedy."""

    def __init__(self, cluster_file: str) -> None:
        try:
            config = yaml.safe_load(Path(cluster_file).expanduser().read_bytes())
            if (provider := config["provider"]["type"]) != "aws":
                raise UserError(f"{cluster_file}: provider.type is {provider}, not aws.")
            self._name, self._region = config["cluster_name"], config["provider"]["region"]
            self._head_type, self._max_workers = config["head_node_type"], config["max_workers"]
            self._mounted_paths = [*config.get("file_mounts", {}).values()]
            self._own_node_configs = {
                name: dict(node_type["node_config"])
                for name, node_type in config["available_node_types"].items()
            }
        except OSError as error:
            raise UserError(f"Cannot read {cluster_file}: {error.strerror}.") from None
        except KeyError as error:
            raise UserError(f"{cluster_file} lacks the key {error}.") from None
        except (yaml.YAMLError, TypeError, AttributeError, UnicodeError) as error:
            raise UserError(f"{cluster_file} is not a Ray cluster file: {error}") from None

    def check_files(self) -> str:
        paths = self._mounted_paths
        if missing_paths := [path for path in paths if not Path(path).expanduser().exists()]:
            raise UserError(
                f"file_mounts has {', '.join(missing_paths)}, which the working directory lacks. "
                "Run this command and `ray up` in the root of a checkout."
            )
        return f"`ray up` uploads {', '.join(paths)}."

    def check_credentials(self) -> str:
        return f"{self._create_client('sts').get_caller_identity()['Arn']}, in {self._region}."

    def check_stack(self) -> str:
        status = self._stack["StackStatus"]
        if status not in ("CREATE_COMPLETE", "UPDATE_COMPLETE", "UPDATE_ROLLBACK_COMPLETE"):
            raise UserError(f"the stack {self._name} is in the state {status}.")
        return f"{self._name} is deployed."

    def check_bucket(self) -> str:
        outputs = {
            item["OutputKey"]: item["OutputValue"] for item in self._stack.get("Outputs", [])
        }
        if "Bucket" not in outputs:
            raise UserError(f"the stack {self._name} is not from aws-stack.yaml: it has no bucket.")
        self._create_client("s3").list_objects_v2(Bucket=outputs["Bucket"], MaxKeys=1)
        return f"use --out s3://{outputs['Bucket']}/NAME."

    def check_roles(self) -> str:
        roles = {name: self._get_role_arn(name) for name in self._node_configs}
        head_role = roles.pop(self._head_type)
        response = self._create_client("iam").simulate_principal_policy(
            PolicySourceArn=head_role,
            ActionNames=["iam:PassRole"],
            ResourceArns=sorted({*roles.values()}),
            ContextEntries=[
                {
                    "ContextKeyName": "iam:PassedToService",
                    "ContextKeyValues": ["ec2.amazonaws.com"],
                    "ContextKeyType": "string",
                }
            ],
        )
        for result in response["EvaluationResults"]:
            # The simulator cannot evaluate an organization's policies that have conditions.
            if not result.get("OrganizationsDecisionDetail", {}).get(
                "AllowedByOrganizations", True
            ):
                raise _UndecidableError("a service control policy may deny iam:PassRole.")
            if result["EvalDecision"] != "allowed":
                raise UserError(
                    f"{head_role} lacks iam:PassRole on the workers' role, so no worker can launch."
                )
        return "the head may pass the workers' role."

    def check_images(self) -> str:
        image_ids = sorted({config.get("ImageId", "") for config in self._node_configs.values()})
        images = self._create_client("ec2").describe_images(
            Filters=[{"Name": "image-id", "Values": image_ids}], IncludeDeprecated=True
        )["Images"]
        names = {
            image["ImageId"]: image["Name"] for image in images if image["State"] == "available"
        }
        if missing_ids := [image_id for image_id in image_ids if image_id not in names]:
            raise UserError(
                f"{', '.join(missing_ids)} is not available in {self._region}. "
                "Deploy the stack again to look up the current image."
            )
        return ", ".join(f"{name} ({image_id})" for image_id, name in names.items()) + "."

    def check_quotas(self) -> str:
        return " ".join(
            self._check_quota(node_config)
            for name, node_config in self._node_configs.items()
            if name != self._head_type
        )

    def _check_quota(self, node_config: dict[str, Any]) -> str:
        instance_type = node_config.get("InstanceType", "")
        response = self._create_client("ec2").describe_instance_types(InstanceTypes=[instance_type])
        vcpu_count = response["InstanceTypes"][0]["VCpuInfo"]["DefaultVCpus"]
        codes = next(
            (c for family, c in _QUOTA_CODES.items() if re.match(family, instance_type)), ()
        )
        if not codes:
            raise _UndecidableError(f"the quota code of {instance_type} is unknown.")
        is_spot = node_config.get("InstanceMarketOptions", {}).get("MarketType") == "spot"
        quota = self._get_quota(codes[is_spot])
        node_count = min(int(quota["Value"] // vcpu_count), self._max_workers)
        summary = (
            f'"{quota["QuotaName"]}" is {quota["Value"]:g} vCPUs: enough for {node_count} of '
            f"{self._max_workers} {instance_type} workers."
        )
        if node_count:
            return summary
        summary += (
            f" Request more with `aws service-quotas request-service-quota-increase --region "
            f"{self._region} --service-code ec2 --quota-code {codes[is_spot]} --desired-value "
            f"{vcpu_count * self._max_workers}`."
        )
        if is_spot and self._get_quota(codes[0])["Value"] >= vcpu_count:
            summary += " Or use your on-demand quota: delete InstanceMarketOptions."
        raise UserError(summary)

    def _get_quota(self, code: str) -> dict[str, Any]:
        client = self._create_client("service-quotas")
        return dict(client.get_service_quota(ServiceCode="ec2", QuotaCode=code)["Quota"])

    def _get_role_arn(self, node_type: str) -> str:
        if not (profile := self._node_configs[node_type].get("IamInstanceProfile")):
            raise UserError(f"the node type {node_type} has no instance profile of the stack.")
        name = profile.get("Name") or profile["Arn"].rpartition("/")[2]
        response = self._create_client("iam").get_instance_profile(InstanceProfileName=name)
        if not (roles := response["InstanceProfile"]["Roles"]):
            raise UserError(f"the instance profile {name} has no role.")
        return str(roles[0]["Arn"])

    @cached_property
    def _stack(self) -> dict[str, Any]:
        try:
            response = self._create_client("cloudformation").describe_stacks(StackName=self._name)
        except ClientError as error:
            if error.response["Error"]["Code"] != "ValidationError":
                raise
            raise UserError(
                f"{self._region} has no stack {self._name}. Create it with `aws cloudformation "
                f"deploy --region {self._region} --stack-name {self._name} --template-file "
                "aws-stack.yaml --capabilities CAPABILITY_IAM`."
            ) from None
        return dict(response["Stacks"][0])

    @cached_property
    def _node_configs(self) -> dict[str, dict[str, Any]]:
        """Each node type's `node_config` over its launch template's data, as Ray merges them."""
        node_configs = dict(self._own_node_configs)
        for name, node_config in node_configs.items():
            if template := dict(node_config.get("LaunchTemplate", {})):
                version = str(template.pop("Version", "$Default"))
                [description] = self._create_client("ec2").describe_launch_template_versions(
                    **template, Versions=[version]
                )["LaunchTemplateVersions"]
                node_configs[name] = description["LaunchTemplateData"] | node_config
        return node_configs

    def _create_client(self, service: str) -> Any:
        config = Config(connect_timeout=5, retries={"max_attempts": 2})
        return boto3.client(service, self._region, config=config)
