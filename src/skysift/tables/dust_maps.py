"""Reads dust maps, as the original SFD images or HEALPix tables, and other HEALPix maps."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from skysift.errors import SkysiftError
from skysift.sky.dust import GridMap, HealpixMap, SfdImage, SfdMap
from skysift.tables.table import wrap_read_errors
from skysift.tables.warning_filters import ignore_warnings
from skysift.tables.writer import PathLike

DustLike = PathLike | Sequence[PathLike] | None
"""Map files or directories. Qualifiers after the path supply missing header values: `map.fits:galactic,ring`."""

DustMaps = dict[str, SfdMap | HealpixMap | GridMap]
"""Keyed by quantity, such as `ebv` or `i100`."""

_QUALIFIER = "galactic|equatorial|ring|nested|ebv|i100"
_FRAMES = {"G": "galactic", **dict.fromkeys(("C", "Q", "EQU", "ICRS", "CELESTIAL"), "equatorial")}
_SFD_FILE_NAME = re.compile(r"SFD_(dust|ebv|i100)(_.*)?\.fits", re.IGNORECASE)
# SFD's other products have the same projection: masks, temperatures, their correction factors and other wavelengths.
_OTHER_PRODUCT = re.compile(r"mask|temp(erature)?|x(map)?|synch|[id]0?(12|25|60)|d100|[id][12]40", re.IGNORECASE)
_TEMPERATURE_UNIT = re.compile(r"[mu]?k(elvins?|_\w+)?|deg(rees)? ?k(elvin)?")


def split_qualifiers(source: PathLike) -> tuple[Path, set[str]]:
    name, *suffix = re.split(rf":((?:{_QUALIFIER})(?:,(?:{_QUALIFIER}))*)$", str(source), flags=re.IGNORECASE)
    return Path(name).expanduser(), set(",".join(suffix).lower().split(",")) - {""}


def read_template_map(name: str, source: PathLike) -> HealpixMap:
    """Read the HEALPix map of `--template name=source`."""
    from astropy.io import fits

    path, qualifiers = split_qualifiers(source)
    if not path.is_file():
        raise SkysiftError(f"{path} does not exist. Give --template {name}= an all-sky HEALPix map in FITS.")
    with wrap_read_errors(str(path)), ignore_warnings(), fits.open(path) as hdus:
        if any(key.startswith("MOC") for key in hdus[-1].header):
            raise SkysiftError("the file is a MOC, not a HEALPix map. Give it as --mask.")
        if hdus[-1].header.get("TFIELDS") != 1:
            raise SkysiftError("a template must be an all-sky HEALPix map of one column. Save it as one.")
        return _read_healpix(hdus[-1], f"--template {name}={path}", qualifiers)


def list_dust_files(dust: DustLike) -> list[tuple[Path, set[str]]]:
    """Return each map file with the qualifiers that follow its path."""
    dust_files = []
    for item in [dust] if isinstance(dust, str | os.PathLike) else dust or []:
        path, qualifiers = split_qualifiers(item)
        paths = _list_sfd_files(path) if path.is_dir() else [path] if path.exists() else []
        if not paths:
            raise SkysiftError(
                f"{path} is not a dust map, nor a directory of SFD_dust_*.fits or SFD_i100_*.fits. Check the path."
            )
        dust_files += [(file, qualifiers) for file in paths]
    return dust_files


def _list_sfd_files(directory: Path) -> list[Path]:
    """The full-resolution images are first, so that they take precedence."""
    paths = (path for path in directory.iterdir() if _SFD_FILE_NAME.fullmatch(path.name))
    return sorted(paths, key=lambda path: ("_4096_" not in path.name, path.name))


def read_dust_maps(dust: DustLike) -> DustMaps:
    maps: DustMaps = {}
    for path, qualifiers in list_dust_files(dust):
        from astropy.io import fits

        with wrap_read_errors(str(path)), ignore_warnings(), fits.open(path) as hdus:
            is_sfd = "LAM_NSGP" in hdus[0].header
            hdu = hdus[0] if is_sfd else hdus[-1]
            quantity = _identify_quantity(hdu, path, is_sfd, qualifiers)
            previous = maps.get(quantity, SfdMap(()))
            if not isinstance(previous, SfdMap) or (previous.images and not is_sfd):
                raise SkysiftError(f"the file is a second map of {quantity}. Specify only one.")
            maps[quantity] = (
                _add_sfd_image(previous, hdu) if is_sfd else _read_healpix(hdu, f"--dust {path}", qualifiers)
            )
    return maps


def _identify_quantity(hdu: Any, path: Path, is_sfd: bool, qualifiers: set[str]) -> str:
    """Return `ebv` or `i100`. Without one of them in `qualifiers`, a map of another quantity is an error."""
    if specified := qualifiers & {"ebv", "i100"}:
        return max(specified)
    if is_sfd:
        label, unit = str(hdu.header.get("OBJECT", "")).strip(), hdu.header.get("BUNIT")
        product_names = [label, *re.findall(r"(?i)^SFD_([a-z0-9]+)", path.name)]
        evidence = [f"a map of '{name}'" for name in product_names if _OTHER_PRODUCT.fullmatch(name)]
        evidence += ["an integer image"] if hdu.data.dtype.kind in "iu" else []
    else:
        column = _select_map_column(hdu)
        label, unit, evidence = column.name, column.unit or hdu.header.get("BUNIT"), []
    unit = str(unit or "").strip()
    evidence += [f"a temperature map (unit {unit})"] if _TEMPERATURE_UNIT.fullmatch(unit.lower()) else []
    if evidence:
        raise SkysiftError(
            f"the file is {evidence[0]}, not E(B−V) or the 100 µm intensity. Specify SFD_dust_*.fits or "
            "SFD_i100_*.fits, or append :ebv or :i100 to the path if the file holds that quantity."
        )
    return "i100" if "jy" in unit.lower() or "i100" in f"{path.name} {label}".lower() else "ebv"


def _select_map_column(hdu: Any) -> Any:
    if not hdu.header.get("TFIELDS") or str(hdu.header.get("INDXSCHM", "")).strip().upper() == "EXPLICIT":
        raise SkysiftError("the file is neither an SFD image nor an all-sky HEALPix map. Specify one of those.")
    names = hdu.columns.names
    map_columns = [name for name in names if re.sub(r"\W|_", "", name).lower() in ("ebv", "i100")]
    if len(names) > 1 and len(map_columns) != 1:
        raise SkysiftError(f"the map has several columns ({', '.join(names[:5])}) and none named EBV. Keep one.")
    return hdu.columns[(map_columns or names)[0]]


def _add_sfd_image(sfd_map: SfdMap, hdu: Any) -> SfdMap:
    crpix = float(hdu.header["CRPIX1"]), float(hdu.header["CRPIX2"])
    image = SfdImage(hdu.data.astype(np.float32), int(hdu.header["LAM_NSGP"]), float(hdu.header["LAM_SCAL"]), crpix)
    return SfdMap((*sfd_map.images, image))


def _read_healpix(hdu: Any, argument: str, qualifiers: set[str]) -> HealpixMap:
    cards, column = hdu.header, _select_map_column(hdu)
    frame = str(cards.get("COORDSYS", "")).strip().upper()
    ordering = str(cards.get("ORDERING", "")).strip().lower()
    settings = {"frame": _FRAMES.get(frame, frame.lower()), "ordering": {"nest": "nested"}.get(ordering, ordering)}
    for key, options in (("frame", ("galactic", "equatorial")), ("ordering", ("ring", "nested"))):
        candidates = {settings[key], *qualifiers.intersection(options)} - {""}
        if len(candidates) > 1:
            raise SkysiftError(f"the {key} is specified as both {' and '.join(sorted(candidates))}. Correct one.")
        if not candidates:
            choices = " or ".join(f"{argument}:{','.join([*sorted(qualifiers), option])}" for option in options)
            raise SkysiftError(f"the header names no {key}. Specify it with {choices}.")
        settings[key] = candidates.pop()
    values = np.array(hdu.data[column.name], np.float32).ravel()
    return HealpixMap(values, settings["ordering"], settings["frame"])  # type: ignore[arg-type]
