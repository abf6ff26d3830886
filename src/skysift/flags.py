"""The bits of the `sift_flags` column."""

from enum import IntFlag


class Flag(IntFlag):
    """Reasons why a row has no class, or a less reliable one."""

    FAILED_SELECTION = 1
    MISSING_INPUT = 2
    OFF_MODEL = 4
    CROWDED_PLANE = 8
    HIGH_EXTINCTION = 16
    IN_TRAINING_SET = 32
    ARTEFACT = 64
    SATURATED = 128

    @property
    def key(self) -> str:
        """The flag's name in summaries and JSON."""
        return str(self.name).lower()


FLAG_PATTERN_COUNT = 1 << len(Flag)
UNCLASSIFIED = Flag.FAILED_SELECTION | Flag.MISSING_INPUT | Flag.OFF_MODEL
UNRELIABLE = Flag.ARTEFACT | Flag.SATURATED
"""The row has a class, but its photometry is wrong by more than its errors, so its probabilities do not hold."""

# Khramtsov et al. (2020) find their classes reliable below this E(B-V).
HIGH_EXTINCTION_EBV = 0.2

FLAG_DESCRIPTIONS = {
    Flag.FAILED_SELECTION: "fails a cut of the recipe's selection",
    Flag.MISSING_INPUT: "is missing a required model input",
    Flag.OFF_MODEL: "has colours or magnitudes outside the model's training distribution",
    Flag.CROWDED_PLANE: "lies in the crowded Galactic plane or bulge",
    Flag.HIGH_EXTINCTION: f"has E(B−V) of {HIGH_EXTINCTION_EBV} or more",
    Flag.IN_TRAINING_SET: "is one of the model's training sources",
    Flag.ARTEFACT: "is marked by its survey as an artefact, or as contaminated by one",
    Flag.SATURATED: "is saturated in a band that the model used",
}
