"""The one walk of a stage's wiring: through what each site receives from other rows."""

from typing import Protocol

from gdldsl.blueprint.parts import Site
from gdldsl.blueprint.wiring import Broadcast, Filter, Relation, Wiring


class Receiver(Protocol):
    """A recipe for a layer: what it makes of each kind of link."""

    def along(self, relation: Relation) -> None: ...

    def filtered(self, where: Filter) -> None: ...

    def everywhere(self, link: Broadcast) -> None: ...


def receive(receiver: Receiver, wiring: Wiring, site: Site) -> None:
    for relation in wiring.relations_into(site):
        receiver.along(relation)
    for where in wiring.filters_into(site):
        receiver.filtered(where)
    for link in wiring.broadcasts_into(site):
        receiver.everywhere(link)


def relation_name(relation: Relation) -> str:
    return f"{relation.edges}_reversed" if relation.backwards else relation.edges
