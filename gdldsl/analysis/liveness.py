"""Which parts of which stages the outputs depend on."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from gdldsl.blueprint.model import Output, Stage
from gdldsl.blueprint.operation import Context, Port
from gdldsl.blueprint.parts import Site

Ignored = Mapping[str, Collection[Port]]
"""For each stage, the parts of its operands that it is given and makes no use of."""


def needed_sites(
    context: Context,
    stages: Sequence[Stage],
    outputs: Iterable[Output],
    *ports: Port,
    ignored: Ignored | None = None,
) -> dict[str, set[Site]]:
    """For each input and stage that `outputs` or `ports` depend on, the sites needed of it."""
    needed = {port.name: {port.site} for port in ports}
    for output in outputs:
        needed.setdefault(output.source, set()).add(output.site.canonical)
    for stage in reversed(stages):
        if wanted := [part for part in stage.parts if part.site in needed.get(stage.name, ())]:
            for port in stage.operation.reads(context, wanted):
                if port not in (ignored or {}).get(stage.name, ()):
                    needed.setdefault(port.name, set()).add(port.site)
    return needed
