"""Parses a column name as survey label, band, kind of magnitude and error affix, in any order.

`W1`, `WISE_W1_err`, `e_PS1gmag`, `j_m` and `psfMag_r` all parse. A name with any other word does not.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache

from skysift.config.photometric_survey import PhotometricSurvey, load_surveys

_MAGNITUDE_WORDS = ("magnitude", "mag", "mmag", "mpro", "m")
_ERROR_WORDS = ("uncertainty", "unc", "error", "err", "sigma", "sig", "msigcom", "msig", "e")
_NEUTRAL_WORDS = ("mean", "phot", "band", "vega", "vg", "ab")
_BAND_ALIASES = {"ks": "k", "gbp": "bp", "grp": "rp", **{f"wise{number}": f"w{number}" for number in "1234"}}
_WORD = re.compile(r"[^\W_]+")
_ATTACHED_ERROR_AFFIX = re.compile(r"[de](w[1-4](?:mag)?|[jhk]mag)|(w[1-4](?:mag)?)e", re.IGNORECASE)
_RELEASE = re.compile(r"e?dr\d+", re.IGNORECASE)
_LOOKS_LIKE_PHOTOMETRY = re.compile(
    r"(?<!i)mag(?!ni[^t]|ne)|mpro|flux|(?<![a-z])w[1-4](?![a-z0-9])|^dered_|^[jhk]_m$", re.IGNORECASE
)
_NOT_A_MEASUREMENT = re.compile(
    r"^[a-z]_[a-z]*mag|^[eqf]_|^d(flux|w\d)|err|sig|unc|ivar|std|fl(a)?g|snr|chi|n(pt|obs)|frac|min|max|mask|transm|depth",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class BandName:
    """`words` holds the name's other words, without the error affix. Names of one survey share them."""

    column: str
    band: str
    is_upper_case: bool
    words: tuple[str, ...]
    is_error: bool

    @property
    def has_magnitude_word(self) -> bool:
        return not set(self.words).isdisjoint(_MAGNITUDE_WORDS)


@cache
def _load_vocabulary() -> tuple[set[str], list[str]]:
    """Return the bands, and all words with the longest first."""
    surveys = load_surveys().values()
    quantities = [quantity for survey in surveys for quantity in survey.quantities.values() if quantity.band]
    bands = {str(quantity.band).lower() for quantity in quantities} | set(_BAND_ALIASES)
    words = {word for quantity in quantities for word in quantity.variants if word}
    words |= {label for survey in surveys for label in survey.labels}
    return bands, sorted({*bands, *words, *_MAGNITUDE_WORDS, *_ERROR_WORDS, *_NEUTRAL_WORDS}, key=len, reverse=True)


def _split_words(text: str, has_band: bool) -> Iterator[list[str]]:
    """Yield each way to write `text` as known words, with no band if `has_band` and at most one otherwise."""
    bands, words = _load_vocabulary()
    if not text:
        yield []
    for word in words:
        # Inside a longer word, `m` and `e` would make bands of `mu` and `re`.
        if text.lower().startswith(word) and word not in ("m", "e") and not (has_band and word in bands):
            for rest in _split_words(text[len(word) :], has_band or word in bands):
                yield [text[: len(word)], *rest]


@lru_cache(maxsize=8192)
def parse_band_name(column: str) -> BandName | None:
    bands = _load_vocabulary()[0]
    words: list[str] = []
    for text in _WORD.findall(_RELEASE.sub(" ", re.sub(r"(_right)*(#\d+)?$", "", column))) if len(column) < 60 else ():
        parts = [text] if text.lower() in ("m", "e") else next(_split_words(text, False), None)
        if parts is None and (match := _ATTACHED_ERROR_AFFIX.fullmatch(text)):
            parts = ["e", *next(_split_words(match[1] or match[2], False))]
        if parts is None:
            return None
        words += parts
    band_words = [word for word in words if word.lower() in bands]
    # A ratio such as [M/H], or an absolute magnitude such as M_K, is not photometry.
    if len(band_words) != 1 or "/" in column or "M" in words[: words.index(band_words[0])]:
        return None
    band = band_words[0]
    others = [word.lower() for word in words if word is not band]
    return BandName(
        column,
        _BAND_ALIASES.get(band.lower(), band.lower()),
        band[0].isupper(),
        tuple(word for word in others if word not in _ERROR_WORDS),
        any(word in _ERROR_WORDS for word in others),
    )


def parse_band_names(columns: Iterable[str]) -> list[BandName]:
    return list(filter(None, map(parse_band_name, columns)))


def find_foreign_columns(names: Sequence[BandName], survey: PhotometricSurvey) -> set[str]:
    """Return the columns that match `survey`'s names only if letter case is ignored.

    Beside `rmag` and `imag`, `Gmag` is Gaia's band and `Ymag` a near-infrared one, and `gmag` is not Gaia's.
    """
    groups = defaultdict(list)
    for name in names:
        if name.band in tuple("ugrizy"):
            groups[name.words].append(name)
    foreign = set()
    for group in groups.values():
        lower_count, upper_count = (len({name.band for name in group if name.is_upper_case == case}) for case in (0, 1))
        majority = {name.column for name in group if name.is_upper_case == (upper_count > lower_count)}
        if survey.identifying_bands:
            foreign |= {name.column for name in group} - majority
        elif "bp" in survey.band_keys and survey.labels and max(lower_count, upper_count) >= 3:
            foreign |= majority
    return foreign


def _identify_survey(name: BandName, sibling_bands: set[str]) -> str | None:
    """`sibling_bands` are the bands of the columns that are spelled like `name`, its own included."""
    surveys = {key: survey for key, survey in load_surveys().items() if survey.labels and _find_quantity(survey, name)}
    labels = {label for survey in load_surveys().values() for label in survey.labels}.intersection(name.words)
    # A single letter may be anything: z a redshift, or i and j indices.
    is_distinctive = len(name.band) > 1 or name.has_magnitude_word
    if labels:
        key = next((key for key, survey in surveys.items() if labels <= set(survey.labels)), None)
        return key if is_distinctive or len(sibling_bands) > 1 else None
    identified = []
    for key, survey in surveys.items():
        band_count = len(sibling_bands & survey.band_keys)
        if survey.identifying_bands:
            # U, R and I are more often Johnson's bands.
            if band_count >= 3 + name.is_upper_case and sibling_bands >= set(survey.identifying_bands):
                identified.append(key)
        elif name.band == "g":
            if band_count > 1 or (name.is_upper_case and is_distinctive and sibling_bands.isdisjoint("urizy")):
                identified.append(key)
        elif not survey.exclusive and (is_distinctive or band_count >= 3):
            identified.append(key)
    optical = [key for key in identified if surveys[key].identifying_bands]
    return (optical or identified)[0] if len(optical or identified) == 1 else None


def _find_quantity(survey: PhotometricSurvey, name: BandName) -> str | None:
    all_variants = {word for other in load_surveys().values() for word in other.variant_words}
    variant = "".join(word for word in name.words if word in all_variants)
    kind = "magnitude_error" if name.is_error else "magnitude"
    for key, quantity in survey.quantities.items():
        if quantity.kind == kind and str(quantity.band).lower() == name.band and variant in quantity.variants:
            return key
    return None


def assign_band_names(
    names: Sequence[BandName], assigned: Mapping[str, tuple[str, ...]]
) -> Iterator[tuple[str, str, str]]:
    """Yield (survey, quantity, column) for the `names` whose column and quantity are not `assigned` yet."""
    taken_columns = {column for columns in assigned.values() for column in columns}
    sibling_bands = defaultdict(set)
    for name in names:
        sibling_bands[name.words, name.is_error, name.is_upper_case].add(name.band)
    value_columns = {(name.band, name.is_upper_case, name.words): name.column for name in names if not name.is_error}
    values = {quantity: set(columns) for quantity, columns in assigned.items()}
    for name in sorted(names, key=lambda name: name.is_error):
        bands = (
            sibling_bands[name.words, False, name.is_upper_case] or sibling_bands[name.words, True, name.is_upper_case]
        )
        key = None if name.column in taken_columns else _identify_survey(name, bands)
        if key is None or (quantity := _find_quantity(load_surveys()[key], name)) in assigned:
            continue
        if name.is_error:
            # An error belongs to the column of the same spelling if there is one, which may not be in use.
            value_name = BandName(name.column, name.band, name.is_upper_case, name.words, False)
            in_use = values.get(str(_find_quantity(load_surveys()[key], value_name)), set())
            own_value = value_columns.get((name.band, name.is_upper_case, name.words))
            if not in_use or (own_value and own_value not in in_use):
                continue
        values.setdefault(str(quantity), set()).add(name.column)
        yield key, str(quantity), name.column


def looks_like_photometry(column: str) -> bool:
    """Return whether `column` is named like a magnitude or flux, and not like its error or flags."""
    if name := parse_band_name(column):
        return not name.is_error and (len(name.band) > 1 or bool(name.words))
    return bool(_LOOKS_LIKE_PHOTOMETRY.search(column)) and not _NOT_A_MEASUREMENT.search(column)
