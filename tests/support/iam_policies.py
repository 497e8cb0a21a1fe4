"""Evaluates IAM policies against boto3 calls. moto ignores conditions and iam:PassRole.

The resources of each action are those of AWS's Service Authorization Reference.
"""

from fnmatch import fnmatchcase

import boto3
import yaml


def to_list(value):
    return value if isinstance(value, list) else [value]


def list_statements(role_name):
    """Return the statements of the inline and the attached policies of a role."""
    iam = boto3.client("iam")
    documents = [
        iam.get_role_policy(RoleName=role_name, PolicyName=name)["PolicyDocument"]
        for name in iam.list_role_policies(RoleName=role_name)["PolicyNames"]
    ]
    for policy in iam.list_attached_role_policies(RoleName=role_name)["AttachedPolicies"]:
        arn = policy["PolicyArn"]
        version = iam.get_policy(PolicyArn=arn)["Policy"]["DefaultVersionId"]
        documents.append(
            iam.get_policy_version(PolicyArn=arn, VersionId=version)["PolicyVersion"]["Document"]
        )
    # moto returns a stack's inline policy as the text of a Python dict.
    documents = [yaml.safe_load(str(document)) for document in documents]
    return [statement for document in documents for statement in to_list(document["Statement"])]


def is_allowed(statements, action, resource, context=None):
    """Return whether an `Allow` statement matches. Only `StringEquals` conditions are supported."""
    assert all(statement["Effect"] == "Allow" for statement in statements)
    return any(
        any(fnmatchcase(action, pattern) for pattern in to_list(statement["Action"]))
        and any(fnmatchcase(resource, pattern) for pattern in to_list(statement["Resource"]))
        and all(
            operator == "StringEquals" and (context or {}).get(key) in to_list(expected)
            for operator, conditions in statement.get("Condition", {}).items()
            for key, expected in conditions.items()
        )
        for statement in statements
    )


def get_role(profile):
    """Return the role of `profile`, an `IamInstanceProfile` of EC2's API."""
    name = profile.get("Name") or profile["Arn"].rpartition("/")[2]
    response = boto3.client("iam").get_instance_profile(InstanceProfileName=name)
    return response["InstanceProfile"]["Roles"][0]


def list_ec2_permissions(operation, parameters, region):
    """Yield the (action, resource, context) tuples that an EC2 call needs."""
    ec2, action = boto3.client("ec2", region), f"ec2:{operation}"
    prefix = f"arn:aws:ec2:{region}:{boto3.client('sts').get_caller_identity()['Account']}"
    if operation.startswith("Describe"):
        yield action, "*", {}
    elif operation == "RunInstances":
        for specification in parameters["TagSpecifications"]:
            resource = f"{prefix}:{specification['ResourceType']}/new"
            tags = {f"aws:RequestTag/{tag['Key']}": tag["Value"] for tag in specification["Tags"]}
            yield action, resource, tags
            yield "ec2:CreateTags", resource, tags | {"ec2:CreateAction": operation}
        yield action, f"arn:aws:ec2:{region}::image/{parameters['ImageId']}", {}
        resources = ["network-interface/new", "volume/new", f"key-pair/{parameters['KeyName']}"]
        resources += [f"security-group/{group}" for group in parameters["SecurityGroupIds"]]
        resources.append(f"subnet/{parameters['SubnetId']}")
        if template := parameters.get("LaunchTemplate"):
            response = ec2.describe_launch_templates(
                LaunchTemplateNames=[template["LaunchTemplateName"]]
            )
            resources.append(
                f"launch-template/{response['LaunchTemplates'][0]['LaunchTemplateId']}"
            )
        if "InstanceMarketOptions" in parameters:
            resources.append("spot-instances-request/new")
        yield from ((action, f"{prefix}:{resource}", {}) for resource in resources)
        context = {"iam:PassedToService": "ec2.amazonaws.com"}
        yield "iam:PassRole", get_role(parameters["IamInstanceProfile"])["Arn"], context
    else:
        instance_ids = parameters.get("InstanceIds") or parameters["Resources"]
        for instance_id in instance_ids:
            tags = boto3.resource("ec2", region).Instance(instance_id).tags or []
            context = {f"aws:ResourceTag/{tag['Key']}": tag["Value"] for tag in tags}
            yield action, f"{prefix}:instance/{instance_id}", context


def enforce_role(client, role_name):
    """Make the EC2 `client` raise `PermissionError` for a call that the role may not make."""
    statements = list_statements(role_name)

    def authorize(params, model, **_):
        for permission in list_ec2_permissions(model.name, params, client.meta.region_name):
            if not is_allowed(statements, *permission):
                raise PermissionError(f"{permission[0]} on {permission[1]}")

    client.meta.events.register("provide-client-params.ec2", authorize)
