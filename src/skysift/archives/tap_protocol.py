"""Runs one ADQL query on a TAP service, and classifies its errors as permanent or transient."""

import io
import re

import polars as pl
import requests
from astropy.io import votable
from pyvo.dal import AsyncTAPJob, DALQueryError, DALServiceError, TAPQuery, TAPResults
from pyvo.dal.exceptions import DALJobTimeoutError

from skysift.archives.client import RequestError, check_status
from skysift.archives.schema import TapService
from skysift.tables.astropy_tables import convert_from_astropy, parse_votable_infos

# TAP defines no error codes, and allows HTTP 200 for a failed query, so only the message identifies the cause.
_TIMEOUT_MESSAGE = re.compile(r"time[ds]?[ -]?out|time limit|execution (time|duration)|too long to", re.IGNORECASE)
_TRANSIENT_MESSAGE = re.compile(
    r"connect|reachable|unavailable|(server|service|database) is (not (currently )?available|down)|busy|overload"
    r"|too many|try again|retry|temporar|maintenance|deadlock|shut(ting )?down|starting up|out of memory|no space"
    r"|internal (server )?error|conflict with recovery|abort|cancel",
    re.IGNORECASE,
)
_TRANSIENT_STATUS_CODES = (408, 429, 502, 503, 504)
_TIMEOUT_ADVICE = "Lower `tap.tile_deg2`, or run the command again to resume."


class _QueryError(RequestError):
    """An error that the service reported in a VOTable or a job. A query that `has_result` is valid."""

    def __init__(self, message: str, has_result: bool = False) -> None:
        reason = f"TAP error: {message}"
        if _TIMEOUT_MESSAGE.search(message):
            super().__init__(reason, is_timeout=True, advice=_TIMEOUT_ADVICE)
        elif has_result or _TRANSIENT_MESSAGE.search(message):
            super().__init__(reason, advice="The service failed: run the command again later to resume.")
        else:
            advice = "The service rejected the query: check `tap.table` and `columns`. --dry-run prints the query."
            super().__init__(reason, permanent=True, advice=advice)


def run_sync_query(service: TapService, adql: str, session: requests.Session) -> tuple[pl.DataFrame, bool]:
    """Return the rows, and whether QUERY_STATUS is OVERFLOW."""
    with TAPQuery(service.url, adql, maxrec=service.row_limit, session=session).submit() as response:
        return _read_response(response)


def run_async_query(service: TapService, adql: str, session: requests.Session) -> tuple[pl.DataFrame, bool]:
    """As `run_sync_query`, through a job, which is deleted from the server whether or not it succeeds."""
    try:
        with AsyncTAPJob.create(service.url, adql, maxrec=service.row_limit, session=session) as job:
            try:
                job.run().wait(timeout=service.job_timeout)
            except DALServiceError:
                # pyvo reports an aborted job as a service error. Services abort a job at their time limit.
                if job.phase != "ABORTED":
                    raise
                raise RequestError("the service aborted the job", is_timeout=True, advice=_TIMEOUT_ADVICE) from None
            job.raise_if_error()
            return _read_response(session.get(job.result_uri or f"{job.url}/results/result"))
    except DALQueryError as error:
        message = " ".join(error.reason.removeprefix("Query Error:").split())[:200].rstrip(".")
        raise _QueryError(message) from None
    except DALJobTimeoutError:
        reason = f"the job did not finish within `tap.job_timeout` ({service.job_timeout:g} s)"
        raise RequestError(reason, is_timeout=True, advice=_TIMEOUT_ADVICE) from None
    except DALServiceError as error:
        if (response := getattr(error.cause, "response", None)) is not None:
            check_status(response)
        raise


def _read_response(response: requests.Response) -> tuple[pl.DataFrame, bool]:
    try:
        result = _parse_votable(response.content)
    except RequestError as error:
        if not isinstance(error, _QueryError) or response.status_code in _TRANSIENT_STATUS_CODES:
            check_status(response, str(error))
        raise
    check_status(response)
    return result


def _parse_votable(content: bytes) -> tuple[pl.DataFrame, bool]:
    """An error INFO element may follow the rows."""
    if b"VOTABLE" not in content[:4096]:
        excerpt = " ".join(content[:200].decode(errors="replace").split())[:80]
        raise RequestError(f"the response is not a VOTable, but {excerpt!r}" if excerpt else "the response is empty")
    try:
        document = votable.parse(io.BytesIO(content), verify="ignore")
    except ValueError:
        raise RequestError("the response is corrupt or truncated") from None
    infos, error = parse_votable_infos(document)
    if error is not None:
        raise _QueryError(error, has_result=any(len(table.array) for table in document.iter_tables()))
    frame = convert_from_astropy("the response", TAPResults(document).to_table()).collect()
    return frame, any(f"{info.name}={info.value}".upper() == "QUERY_STATUS=OVERFLOW" for info in infos)
