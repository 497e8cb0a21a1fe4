"""The eligibility rule, which rejects padded outputs because GM4 rewards padding.

docs/eligibility.md defines the checks and lists their known errors.
"""

from collections.abc import Sequence
from functools import cached_property

from tst_search.corpus.corpus import Corpus, TransferDirection
from tst_search.evaluation.eligibility.legacy import LegacyRule
from tst_search.evaluation.eligibility.padding_gain import PaddingGainTest, ScoringModels
from tst_search.evaluation.eligibility.surface import SurfaceChecks

# Part of every score's signature. A stored search keeps the version that it began with, so a
# change to any check or limit needs a new version.
VERSION = 3
_LAST_LEGACY_VERSION = 2


class Eligibility:
    """The rule for one split. It reads only `directions` and the corpus's training text."""

    def __init__(self, corpus: Corpus, directions: Sequence[TransferDirection]) -> None:
        self._corpus, self._directions = corpus, directions
        self.padding_gain_test = PaddingGainTest(corpus, directions)

    @cached_property
    def surface_checks(self) -> SurfaceChecks:
        """The checks of the current version that need no model."""
        return SurfaceChecks(self._corpus, self._directions)

    @cached_property
    def _legacy_rule(self) -> LegacyRule:
        return LegacyRule(self._corpus, self._directions)

    def get_ineligibility_reason(
        self,
        outputs: Sequence[Sequence[str]],
        version: int = VERSION,
        models: ScoringModels | None = None,
    ) -> str | None:
        """Describe the first check that `outputs` fail, or return None.

        Args:
            outputs: For each direction, the normalized rewrites of its sentences.
            version: The version of the rule.
            models: The judge and the language model. Without them, only surface checks run.
        """
        if version <= _LAST_LEGACY_VERSION:
            return self._legacy_rule.get_ineligibility_reason(outputs, version)
        styles = self._corpus.styles
        for index, (d, lines) in enumerate(zip(self._directions, outputs, strict=True)):
            for measurement in self.surface_checks.measure_direction(index, lines):
                if failure := measurement.describe_failure():
                    return f"from style {styles[d.source]} to {styles[d.target]}, {failure}"
        if models is None:
            return None
        measurements = self.padding_gain_test.measure_outputs(outputs, models)
        return next(filter(None, (m.describe_failure() for m in measurements)), None)
