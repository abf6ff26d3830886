"""Downloads files, such as the dust maps, and verifies their checksums."""

from functools import partial
from pathlib import Path
from urllib.parse import urlencode

import pooch
import requests

from skysift.archives.client import (
    HEADERS,
    RequestError,
    TimeoutSession,
    check_status,
    reject_challenge,
    request_with_retries,
)
from skysift.archives.schema import FileService
from skysift.tables.publishing import wrap_write_errors


def list_initial_requests(service: FileService) -> list[str]:
    if service.doi:
        return [f"{service.url}/api/datasets/:persistentId?{urlencode({'persistentId': f'doi:{service.doi}'})}"]
    return [f"{service.url}/{name}" for name in service.names]


def locate_files(service: FileService) -> dict[str, tuple[str, str]]:
    """Return each file's URL and checksum. Pooch's DOI resolver is not used, because it cannot query a mirror."""
    if not service.doi:
        return {name: (f"{service.url}/{name}", service.checksums[name]) for name in service.names}

    def request_listing() -> dict[str, tuple[str, str]]:
        with TimeoutSession(service.timeout, _format_challenge_advice(service)) as session:
            response = session.get(list_initial_requests(service)[0])
        check_status(response)
        try:
            entries = [entry["dataFile"] for entry in response.json()["data"]["latestVersion"]["files"]]
            listing = {entry["filename"]: (int(entry["id"]), f"md5:{entry['md5']}") for entry in entries}
        except (ValueError, KeyError, TypeError):
            raise RequestError("the response is not a Dataverse file list") from None
        if missing := [name for name in service.names if name not in listing]:
            raise RequestError(f"{missing[0]} is not listed", permanent=True)
        return {
            name: (f"{service.url}/api/access/datafile/{file_id}", service.checksums.get(name, checksum))
            for name, (file_id, checksum) in listing.items()
            if name in service.names
        }

    return request_with_retries(service, service.url, f"the file list of doi:{service.doi}", request_listing)


def download_file(service: FileService, directory: Path, name: str, url: str, checksum: str) -> None:
    """Download `url`, unless `name` exists in `directory` and matches `checksum`."""
    pooch.get_logger().setLevel("WARNING")
    hooks = {"response": partial(reject_challenge, _format_challenge_advice(service))}
    downloader = pooch.HTTPDownloader(timeout=service.timeout, headers=HEADERS, hooks=hooks)

    def request_file() -> None:
        # RequestException subclasses OSError, so it is converted before it can be reported as a write error.
        with wrap_write_errors(directory):
            try:
                pooch.retrieve(url, checksum.lower(), name, directory, downloader=downloader)
            except requests.RequestException as error:
                if error.response is not None:
                    with error.response:
                        check_status(error.response)
                raise RequestError.from_root_cause(error, service.timeout) from None
            except ValueError:
                raise RequestError(f"the download does not match the checksum {checksum}") from None

    request_with_retries(service, service.url, name, request_file)


def _format_challenge_advice(service: FileService) -> str:
    page_url = f"{service.url}/dataset.xhtml?persistentId=doi:{service.doi}" if service.doi else service.url
    return (
        f"Download {', '.join(service.names)} in a browser from {page_url} and use their directory (--dust "
        "DIRECTORY for dust maps), or set `files.url` to a mirror."
    )
