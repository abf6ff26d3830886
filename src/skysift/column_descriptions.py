"""The description and the IVOA Unified Content Descriptor of each column that skysift writes."""

_DESCRIPTIONS = {
    "pred_class": ("Class of highest probability", "src.class"),
    "pred_subclass": ("Kind of star, if brown_dwarf or yso is the most probable", "src.class"),
    "sift_flags": (
        (
            "Bit flags: 1 failed selection, 2 missing input, 4 off model, 8 crowded plane, 16 high extinction, 32 "
            "training source, 64 artefact, 128 saturated"
        ),
        "meta.code.qual",
    ),
    "p_xgal": ("Probability of being extragalactic", "stat.probability"),
    "z_phot": ("Photometric redshift, at the highest peak", "src.redshift.phot"),
    "z_phot_lower": ("Lower end of the central 68% redshift interval", "src.redshift.phot;stat.min"),
    "z_phot_upper": ("Upper end of the central 68% redshift interval", "src.redshift.phot;stat.max"),
    "z_phot_odds": ("Probability that the redshift is within 0.15(1+z_phot) of z_phot", "stat.probability"),
    "sep_arcsec": ("Separation of the pair", "pos.angDistance"),
    "p_any": ("Probability that the source has a counterpart", "stat.probability"),
    "p_i": ("Probability that this candidate is the counterpart, given one", "stat.probability"),
    "match_flag": ("1 on the best candidate, 2 on one over half as probable, else 0", "meta.code"),
    "rank": ("Rank in the selection, from 1", "stat.rank"),
    "fold": ("Zero-based fold of the cross-validation that left this row out", "meta.code"),
    "class": ("Spectroscopic class", "src.class"),
    "spec_z": ("Spectroscopic redshift", "src.redshift"),
    "spec_sep_arcsec": ("Separation from the spectrum", "pos.angDistance"),
}


def describe_column(name: str) -> tuple[str, str]:
    if name in _DESCRIPTIONS:
        return _DESCRIPTIONS[name]
    if name.startswith("z_phot_q"):
        return f"Redshift at the cumulative probability {int(name[-4:]) / 1000:g}", "src.redshift.phot"
    return (f"Probability of the class {name[2:]}", "stat.probability") if name.startswith("p_") else ("", "")
