"""The order in which the losses enter training."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tst_search.errors import UserError, format_suggestion

TOGETHER = "together"


@dataclass(frozen=True)
class LossOrder:
    """Stages joined by `-`, each of simultaneous losses joined by `+`, as in `rec-bt+class`."""

    stages: tuple[tuple[str, ...], ...]

    @classmethod
    def parse(cls, text: str, losses: Sequence[str]) -> LossOrder:
        """Parse `text`. `losses` lists the valid names, in their order within a stage.

        `together` is one stage of all `losses`. An unknown or repeated name raises `UserError`.
        """
        normalized = "".join(text.lower().split())
        if normalized == TOGETHER:
            return cls((tuple(losses),))
        stages = [stage.split("+") for stage in normalized.split("-")]
        names = [name for stage in stages for name in stage]
        for name in names:
            if name not in losses:
                choices = [*losses, TOGETHER] if len(names) == 1 else losses
                raise UserError(
                    f"loss_order: '{text}' names '{name}', which is not a loss. "
                    + format_suggestion(name, choices)
                )
            if names.count(name) > 1:
                raise UserError(f"loss_order: '{text}' names '{name}' twice.")
        return cls(tuple(tuple(name for name in losses if name in stage) for stage in stages))

    @classmethod
    def from_entries(cls, entries: Mapping[str, int], losses: Sequence[str]) -> LossOrder:
        """Group the losses of `entries` by entry epoch, each stage in the order of `losses`."""
        return cls(
            tuple(
                tuple(name for name in losses if entries.get(name) == entry)
                for entry in sorted(set(entries.values()))
            )
        )

    def to_string(self, losses: Sequence[str]) -> str:
        """Return the text that `parse` accepts: `together` for one stage of all `losses`."""
        if self.stages == (tuple(losses),):
            return TOGETHER
        return "-".join("+".join(stage) for stage in self.stages)

    def get_entries(self, period: int) -> dict[str, int]:
        """Return each loss's entry epoch: (k - 1) x `period` for stage k (LS equation 5)."""
        return {name: index * period for index, stage in enumerate(self.stages) for name in stage}
