"""Refuses targets for which their loss is not defined."""

from collections.abc import Sequence

from gdldsl.diagnostics import Code, Span, error
from gdldsl.training.feed import Feed
from gdldsl.training.objectives import Objective, Poisson, Relative


def check_targets(objectives: Sequence[Objective], feed: Feed) -> None:
    checked = [each for each in objectives if isinstance(each, Poisson | Relative)]
    for batch in feed.in_order() if checked else ():
        for objective in checked:
            name = objective.output.name
            target = batch.targets[name].cpu().unsqueeze(-1).flatten(1)
            if isinstance(objective, Poisson):
                is_bad, loss, cause = (target < 0).any(1), "poisson", "is negative"
            else:
                owners = batch.owners(name, target.device)
                is_zero = owners.totals(target.abs().nansum(1))[owners.index] == 0
                is_bad, loss = is_zero & ~target.isnan().all(1), "relative"
                cause = "is 0 in its whole sample"
            if is_bad.any():
                row = batch.rows[name][int(is_bad.int().argmax())]
                raise error(
                    Code.DATA_VALUE,
                    f"the target of `{name}` in row {row} of the data (from 0) {cause}, so the "
                    f'loss "{loss}" is not defined',
                    Span(feed.dataset.path),
                    "correct it, leave it out, or choose another loss",
                )
