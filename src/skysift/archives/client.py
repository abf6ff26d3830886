"""Sends requests with a rate limit, a timeout and a bounded number of retries."""

import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any, Self, TypeVar

import requests

from skysift.archives.schema import Service
from skysift.errors import SkysiftError, summarise_error
from skysift.version import __version__

T = TypeVar("T")
HEADERS = {"User-Agent": f"skysift/{__version__}"}
_MAX_BACKOFF_SECONDS = 300
_last_request_times: dict[str, float] = {}
_rate_limit_lock = threading.Lock()


class RequestError(Exception):
    """A failed request. A `permanent` error is not retried. `retry_after` is the server's delay, in seconds.
    `advice` replaces the default fix in the error message."""

    def __init__(
        self, reason: str, permanent: bool = False, retry_after: float = 0, is_timeout: bool = False, advice: str = ""
    ) -> None:
        super().__init__(reason)
        self.permanent, self.retry_after, self.is_timeout, self.advice = permanent, retry_after, is_timeout, advice

    @classmethod
    def from_root_cause(cls, error: BaseException, timeout: float) -> Self:
        """The HTTP libraries wrap the operating system's error in several exceptions of their own."""
        if isinstance(error, cls):
            return error
        while (cause := error.__cause__ or error.__context__) and not isinstance(error, TimeoutError):
            error = cause
        if isinstance(error, TimeoutError):
            return cls(f"timed out after {timeout:g} s", is_timeout=True)
        return cls(summarise_error(error))


class TimeoutSession(requests.Session):
    """Applies `timeout` to every request, because pyvo sets none, and `reject_challenge` to every response."""

    def __init__(self, timeout: float, challenge_advice: str = "Use another service with --endpoint.") -> None:
        super().__init__()
        self.timeout = timeout
        self._responses: list[requests.Response] = []
        self.headers.update(HEADERS)
        self.hooks["response"].append(partial(reject_challenge, challenge_advice))

    def request(self, *arguments: Any, **options: Any) -> requests.Response:
        self._responses.append(response := super().request(*arguments, **{**options, "timeout": self.timeout}))
        return response

    def close(self) -> None:
        """pyvo leaves the streamed responses of a job open."""
        for response in self._responses:
            response.close()
        super().close()


def reject_challenge(advice: str, response: requests.Response, **options: Any) -> None:
    """A response hook. AWS WAF sends its challenge with HTTP 202, which `requests` treats as a success."""
    is_challenge = "x-amzn-waf-action" in response.headers
    if response.request.method != "DELETE" and (is_challenge or response.status_code == 202):
        response.close()
        reason = "the server's firewall requires a browser challenge" if is_challenge else "accepted without a result"
        raise RequestError(f"{reason} (HTTP {response.status_code})", permanent=is_challenge, advice=advice)


def check_status(response: requests.Response, detail: str = "") -> None:
    if not response.ok:
        retry_after = response.headers.get("Retry-After", "")
        raise RequestError(
            f"HTTP {response.status_code} {response.reason}{f' ({detail})' if detail else ''}",
            permanent=response.status_code < 500 and response.status_code not in (408, 429),
            retry_after=float(retry_after) if retry_after.isdecimal() else 0,
            is_timeout=response.status_code in (408, 504),
        )


def request_with_retries(service: Service, url: str, resource: str, send_request: Callable[[], T]) -> T:
    """Call `send_request` with exponential backoff. `resource` names what it requests, for error messages."""
    attempt_count = 0
    while True:
        _wait_for_rate_limit(url, 60 / service.per_minute)
        attempt_count += 1
        try:
            return send_request()
        except (SkysiftError, MemoryError):
            raise
        # The libraries under fsspec and pyvo share no exception type for a broken connection or response.
        except Exception as error:
            failure = RequestError.from_root_cause(error, service.timeout)
        if failure.permanent:
            advice = failure.advice or "Check the archive's settings."
            raise SkysiftError(f"{url} did not return {resource}: {failure}. {advice}")
        if attempt_count > service.retries:
            advice = failure.advice or "Check the URL and the connection, and run the command again to resume."
            raise SkysiftError(
                f"{url} did not return {resource} in {attempt_count} attempt{'s' if attempt_count > 1 else ''}: "
                f"{failure}. {advice}"
            )
        time.sleep(min(max(service.pause * 2 ** (attempt_count - 1), failure.retry_after), _MAX_BACKOFF_SECONDS))


def _wait_for_rate_limit(url: str, interval: float) -> None:
    with _rate_limit_lock:
        now = time.monotonic()
        request_time = _last_request_times[url] = max(now, _last_request_times.get(url, -interval) + interval)
    time.sleep(request_time - now)
