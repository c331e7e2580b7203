"""AWS credentials, regions and SigV4, through botocore. It is slow to import, so that waits for its first use."""

import os
import threading
import time
from typing import Any

from ..core.errors import ApiError
from ..core.steps import Call, Offload, Steps
from .job import Job

_FRESH_FOR = 30  # seconds; botocore renews credentials minutes before they expire


def default_region(profile: str | None) -> str | None:
    """In the AWS CLI's order: the environment, and then the profile, which is AWS_PROFILE if none is named."""
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    if region:
        return region
    import botocore.session
    from botocore.exceptions import BotoCoreError

    session: Any = botocore.session.Session(profile=profile)
    try:
        return session.get_scoped_config().get("region")
    except BotoCoreError:  # the first call reports that, with the credentials
        return None


class Signer:
    def __init__(self, region: str, profile: str | None) -> None:
        self.region = region
        self._profile = profile
        self._session: Any = None
        self._credentials: Any = None
        self._fresh_until = 0.0
        self._lock = threading.Lock()

    def _refresh(self) -> None:
        import botocore.session
        from botocore.exceptions import BotoCoreError, ClientError

        with self._lock:
            try:
                session: Any = self._session or botocore.session.Session(profile=self._profile)
                found = session.get_credentials()
                if found is None:
                    raise _no_credentials("none were found")
                self._credentials = found.get_frozen_credentials()
                self._session = session
            except (BotoCoreError, ClientError) as error:
                raise _no_credentials(str(error)) from None
            self._fresh_until = time.monotonic() + _FRESH_FOR

    def _add_signature(self, call: Call) -> None:
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest

        call.headers.pop("authorization", None)
        signed = {name: value for name, value in call.headers.items() if name.startswith(("x-amz", "content-type"))}
        request: Any = AWSRequest(call.method, call.url, signed, call.body)
        signer: Any = SigV4Auth(self._credentials, "bedrock", self.region)
        signer.add_auth(request)
        call.headers |= {name.lower(): value for name, value in request.headers.items()}

    def sign(self, job: Job, call: Call) -> Steps[None]:
        if time.monotonic() >= self._fresh_until:
            yield Offload(self._refresh)
        job.secrets.extend(filter(None, self._credentials))
        yield from job.compute(lambda: self._add_signature(call))


def _no_credentials(cause: str) -> ApiError:
    advice = "Set AWS_BEARER_TOKEN_BEDROCK, AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
    return ApiError(
        401, f"Dragoman has no AWS credentials: {cause}. {advice}", code="provider_key_missing", upstream=True
    )
