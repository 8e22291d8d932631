"""The words of an earlier run, which a vocabulary that is found in the data starts from."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from gdldsl.data.lexicon import commonest, is_value


@dataclass(frozen=True)
class InheritedWords:
    """`words` has those of each category, in the run's order. A frozen stage reads the `fixed`."""

    words: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    fixed: Collection[str] = ()

    def classes(self, name: str, counts: Mapping[str, int], count: int) -> tuple[str, ...]:
        """For a `category(count, other=true)` whose training data has these `counts`.

        Its commonest words get a class, and the run's take the room that is left. If it is fixed,
        no new word could be learned, so it has the run's alone.
        """
        earlier = list(filter(is_value, self.words.get(name, ())))
        own = [] if name in self.fixed else list(filter(is_value, commonest(counts, count)))
        chosen = set(list(dict.fromkeys([*own, *earlier]))[: count - 1])
        words = [word for word in dict.fromkeys([*earlier, *own]) if word in chosen]
        return (*words, *commonest({}, count)[len(words) :])
