"""S3's conditional writes, which Arrow's client lacks."""

from urllib.parse import parse_qsl

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

_CONFLICT_CODES = ("PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey")


class ConditionalWriter:
    """A client for `region`, and for the endpoint in `query`, the options of an `s3://` URI."""

    def __init__(self, region: str, query: str) -> None:
        options = dict(parse_qsl(query))
        endpoint = options.get("endpoint_override")
        if endpoint and "://" not in endpoint:
            endpoint = f"{options.get('scheme', 'https')}://{endpoint}"
        config = Config(
            connect_timeout=3,
            read_timeout=10,
            retries={"total_max_attempts": 1},  # a repeated write would conflict with itself
            request_checksum_calculation="when_required",  # many S3-compatible servers lack them
        )
        self._client = boto3.Session().client(
            "s3", region or None, endpoint_url=endpoint, config=config
        )

    def compare_and_swap(self, path: str, expected: bytes, content: bytes) -> bool | None:
        """Atomically write `content` to `path`, which is `BUCKET/KEY`, if it holds `expected`.

        Returns:
            Whether it was written, or None if the server is down or has no conditional writes.
            An absent object equals an empty `expected`.
        """
        bucket, _, key = path.partition("/")
        try:
            try:
                response = self._client.get_object(Bucket=bucket, Key=key)
                current, condition = response["Body"].read(), {"IfMatch": response["ETag"]}
            except self._client.exceptions.NoSuchKey:
                current, condition = b"", {"IfNoneMatch": "*"}
            if current != expected:
                return False
            self._client.put_object(Bucket=bucket, Key=key, Body=content, **condition)
        except ClientError as error:
            return False if error.response["Error"]["Code"] in _CONFLICT_CODES else None
        except BotoCoreError:
            return None
        return True
