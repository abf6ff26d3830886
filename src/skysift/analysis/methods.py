"""Writes a paper's methods paragraph, with its BibTeX, from the record of a model or an output."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable, Iterator
from importlib.resources import files

from skysift.config.photometric_survey import load_surveys
from skysift.config.recipe import load_recipe
from skysift.formatting import format_percent
from skysift.models.model_file import list_shipped_models
from skysift.tables.metadata import TableMetadata
from skysift.version import __version__

_STAR_COUNTS_CREDIT = "Besançon model of Robin et al. (2003)"
_MAX_LISTED_CHECKSUMS = 2
_SKY_MODEL_TEXT = (
    "Its network learnt from a simulated sky of five populations, fitted to spectra from SDSS (York et al. 2000) and "
    "DESI (DESI Collaboration 2022), and from those spectra themselves. It allows for dust from Schlegel et al. (1998)."
)


def format_methods(metadata: TableMetadata, has_redshifts: bool = False) -> str:
    paragraph = " ".join(_iter_sentences(metadata, has_redshifts))
    text = unicodedata.normalize("NFKD", paragraph).encode("ascii", "ignore").decode()
    entries = files("skysift.config").joinpath("references.bib").read_text("utf-8").splitlines()
    # An entry is cited if its key's surname is followed by its year, with no other citation between them.
    keys = (re.split(r"(?=\d)", entry[len("@article{") : entry.index(",")], maxsplit=1) for entry in entries)
    cited = [
        entry
        for entry, (name, year) in zip(entries, keys, strict=True)
        if re.search(rf"{name}[^\d;]{{1,25}}{year}", text)
    ]
    version = metadata.version or __version__
    software = (
        f"@misc{{skysift, author = {{{{The skysift developers}}}}, title = {{skysift}}, note = {{Version {version}}}}}"
    )
    return "\n".join([paragraph, "", software, *cited])


def _join_names(names: Iterable[str], conjunction: str = "and") -> str:
    *others, last = names
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def _iter_sentences(metadata: TableMetadata, has_redshifts: bool) -> Iterator[str]:
    recipe, model, training = metadata.recipe or {}, metadata.model, metadata.training
    yield f"We used skysift {metadata.version}."
    surveys = [load_surveys()[key].credit for key in metadata.surveys if key in load_surveys()]
    surveys = [credit for credit in surveys if not any(credit in other != credit for other in surveys)]
    yield from [f"The photometry is from {'; '.join(dict.fromkeys(surveys))}."] if surveys else []
    for step in metadata.matches:
        method = f"within {step.radius_arcsec:.3g} arcsec (pairs: {step.pairs})"
        if learnt := step.counterparts:
            features = f", with learnt priors in {_join_names(learnt.priors)}" if learnt.priors else ""
            method = f"probabilistically (Budavári & Szalay 2008; Salvato et al. 2018){features}"
            method += (
                f"; {learnt.fraction:.0%} have a counterpart, with a systematic error of "
                f"{learnt.systematic_arcsec:.2f} arcsec"
            )
        yield f"The sources were matched to {step.right} {method}."
        if shift := step.epoch_shift:
            yield (
                f"Gaia's proper motions first moved the positions from {shift.from_epoch:.1f} to {shift.to_epoch:.1f}."
            )
    yield from (
        [f"The spectroscopic classes are from {metadata.labels.credit or metadata.labels.survey}."]
        if metadata.labels
        else []
    )
    if model:
        inputs = f", from {_join_names(metadata.bands)}" if metadata.bands else ""
        yield (
            f"Each source was classified as {_join_names(recipe.get('classes') or ['one of its classes'], 'or')} by "
            f"the model {model.name} "
            f"(SHA-256 {model.hash}){inputs}."
        )
        yield from [f"The method is that of {recipe['reference']}."] if recipe.get("reference") else []
        if model.name in list_shipped_models() and recipe.get("description") == load_recipe(model.name).description:
            yield _SKY_MODEL_TEXT
    if training:
        counts = _join_names(f"{count:,} {name}" for name, count in training.counts.items())
        yield (
            f"Its training set is {training.name}{', which is simulated' * metadata.has_simulated_model}: "
            f"{counts} sources."
        )
        if len(training.checksums) > _MAX_LISTED_CHECKSUMS:
            combined = hashlib.sha256("".join(training.checksums.values()).encode()).hexdigest()
            yield f"The SHA-256 of the joined checksums of its {len(training.checksums)} data files is {combined}."
        elif training.checksums:
            yield (
                f"The SHA-256 of its data: "
                f"{'; '.join(f'{name} {value}' for name, value in training.checksums.items())}."
            )
        yield (
            f"In {training.folds}-fold cross-validation under the training priors, "
            f"{format_percent(training.error, 2)} of the classes were wrong."
        )
    if priors := metadata.priors:
        fractions = ", ".join(f"{name} {fraction:.1%}" for name, fraction in priors.fractions.items())
        basis = priors.basis.replace("Besançon model", _STAR_COUNTS_CREDIT)
        yield f"We used {priors.kind} priors{f' ({fractions})' * bool(fractions)}, from {basis}."
    yield from ["Photometric redshifts are from its mixture-density network."] if has_redshifts and model else []
    for selection in metadata.selections:
        cuts = (
            selection.cuts | {"flags": "no flag for an artefact or saturation"}
            if "flags" in selection.cuts
            else selection.cuts
        )
        yield from [f"We kept the sources with {_join_names(cuts.values())}."] if cuts else []
        excluded = [f"inside {name}" for name in selection.excluded_regions]
        excluded += [f"within {selection.known_radius_arcsec:g} arcsec of {selection.known}"] if selection.known else []
        yield from [f"We excluded those {_join_names(excluded, 'or')}."] if excluded else []
        if selection.top_count:
            yield f"Of these we took the first {selection.top_count:,}, ranked by {selection.ranked_by}."
        elif selection.threshold.get("purity"):
            yield f"The sample's expected purity is {format_percent(selection.threshold['purity'])}."
