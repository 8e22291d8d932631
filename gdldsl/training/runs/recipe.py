"""All that decides a run's weights. `--resume` goes on only with the same."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from gdldsl.blueprint.model import Blueprint
from gdldsl.data.checksums import checksum
from gdldsl.data.shards import fingerprint
from gdldsl.data.splits.folds import Fold, datasets_of

START = ("init", "freeze")  # facts that only a run which started from another has


@dataclass(frozen=True)
class Recipe:
    blueprint: Blueprint
    facts: Mapping[str, int | str]  # a run of an earlier release has only its seed

    @classmethod
    def of(
        cls,
        blueprint: Blueprint,
        folds: Sequence[Fold],
        seed: int,
        precision: str,
        as_format_1: bool,
    ) -> "Recipe":
        subsets = [subset for fold in folds for subset in fold.roles.values()]
        data = "-".join(map(fingerprint, datasets_of(folds)))
        splits = checksum(rows for subset in subsets for rows in subset.selection.values())
        facts: dict[str, int | str] = {"began_in": 1} if as_format_1 else {}
        facts |= {"seed": seed, "precision": precision, "data": data, "splits": splits}
        return cls(blueprint, facts)

    def starting_from(self, checksum: str, frozen: Collection[str]) -> "Recipe":
        facts = {"init": checksum} | ({"freeze": ",".join(sorted(frozen))} if frozen else {})
        return Recipe(self.blueprint, {**self.facts, **facts})

    def difference(self, stored: "Recipe") -> str:
        """The first thing in which `stored` is different, in words; else nothing."""
        before, now = stored.blueprint.train.model_dump(), self.blueprint.train.model_dump()
        before, now = before | dict(stored.facts), now | dict(self.facts)
        # Where the data is bound does not matter, if it is the same.
        same = {"train": self.blueprint.train, "data": self.blueprint.data}
        if stored.blueprint.model_copy(update=same).to_json() != self.blueprint.to_json():
            return "another spec, or other constants"
        for name in START:
            if before.get(name) != now.get(name):
                return f"{'another' if name in before else 'no'} `--{name}`"
        for name in (name for name in now if before.get(name, now[name]) != now[name]):
            if name in ("data", "splits"):
                return f"other {name}"
            old, new = ("its default" if v is None else v for v in (before[name], now[name]))
            return f"`{name}` as {old}, not {new}"
        return ""
