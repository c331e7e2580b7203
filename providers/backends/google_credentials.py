"""Access tokens for Google Cloud, through google-auth. It is imported on first use, off the event loop."""

import threading
from functools import partial
from typing import Any

from ..core.errors import ApiError, bad_gateway, missing_extra
from ..core.steps import Offload, Steps

_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
_TOKEN_TIMEOUT = 20  # seconds


class GoogleCredentials:
    """From a key file, or else Google's application default credentials."""

    def __init__(self, file: str | None) -> None:
        self._file = file
        self._credentials: Any = None
        self._lock = threading.Lock()

    def _refresh(self) -> None:
        try:
            import google.auth
            from google.auth.exceptions import GoogleAuthError, TransportError
            from google.auth.transport.requests import Request
            from google.oauth2 import service_account
        except ImportError:
            raise missing_extra("Vertex without an API key", "vertex") from None
        auth: Any = google.auth
        account: Any = service_account.Credentials
        with self._lock:
            try:
                if self._credentials is None and self._file:
                    self._credentials = account.from_service_account_file(self._file, scopes=[_SCOPE])
                elif self._credentials is None:
                    self._credentials, _ = auth.default(scopes=[_SCOPE])
                if not self._is_valid():
                    self._credentials.refresh(partial(Request(), timeout=_TOKEN_TIMEOUT))
            except TransportError as error:
                message = f"Google's token service cannot be reached: {error}"
                raise ApiError(502, message, code="upstream_unreachable", upstream=True) from None
            except (GoogleAuthError, OSError, ValueError) as error:
                if getattr(error, "retryable", False):
                    raise bad_gateway(f"Google's token service has failed: {error}") from None
                advice = "Set GOOGLE_APPLICATION_CREDENTIALS, or the provider's credentials_file or api_key."
                message = f"Dragoman has no Google credentials: {error} {advice}"
                raise ApiError(401, message, code="provider_key_missing", upstream=True) from None

    def _is_valid(self) -> bool:
        return self._credentials is not None and self._credentials.valid

    def headers(self) -> Steps[dict[str, str]]:
        if not self._is_valid():  # a token counts as stale minutes early
            yield Offload(self._refresh)
        headers: dict[str, str] = {}
        self._credentials.apply(headers)
        return {name.lower(): value for name, value in headers.items()}
