"""Predictions on queries: of listed pairs, and of each source's best new targets."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from torch import nn

from gdldsl.blueprint.model import Blueprint
from gdldsl.data.arrays import Array, Rows
from gdldsl.data.dataset import Dataset
from gdldsl.data.fields import Field
from gdldsl.data.links.non_edges import NonEdges
from gdldsl.data.links.twins import STEP_SHARE, Twins, is_read
from gdldsl.data.predictions.spreads import SPREAD
from gdldsl.data.splits.pair_files import with_pairs
from gdldsl.diagnostics import Code, Span, error, listing, print_notes, whole_number
from gdldsl.training.runs.fold_mean import Predict as PredictWith

Predict = Callable[[Dataset], dict[str, Rows]]

FEWEST_CANDIDATES = 2**16  # in a pass, each of which also runs the model on the whole graph


def predict_hidden(
    predict: PredictWith, models: Sequence[nn.Module], data: Dataset, outputs: Sequence[Field]
) -> dict[str, Rows]:
    """As in training, the model does not get an edge that it scores.

    One pass on the whole graph answers the queries that are no edge. The others are hidden and
    scored in further passes, each of which takes at most the share of the edges that a step does.
    """
    twins, queries = Twins(data), data.blueprint.queries
    is_edge = twins.among({n: slice(None) for n in twins.hidden if is_read(data.blueprint, n)})
    known = np.flatnonzero(is_edge & twins.among(dict.fromkeys(queries, slice(None))))
    count = math.ceil(len(known) / math.ceil(STEP_SHARE * max(is_edge.sum(), 1)))
    pass_of = np.zeros(twins.count, np.int64)
    pass_of[known] = 1 + np.arange(len(known)) % max(count, 1)
    found: dict[str, Rows] = {}
    for number in range(count + 1):
        rows = {name: np.flatnonzero(pass_of[twins.link_of[name]] == number) for name in queries}
        pairs = {name: data.dense(name)[:, own] for name, own in rows.items()}
        results = predict(models, twins.posed((pass_of == number) & (number > 0), pairs), outputs)
        for output in outputs:
            values = results[output.name]
            if output.rows not in queries:
                found.setdefault(output.name, values)
                continue
            assert isinstance(values, np.ndarray) and output.rows
            shape = len(twins.link_of[output.rows]), *values.shape[1:]
            found.setdefault(output.name, np.empty(shape, values.dtype))[rows[output.rows]] = values
    return found


def _asking(data: Dataset, name: str, pairs: Array) -> Dataset:
    return replace(data, arrays={**data.arrays, name: pairs})


def _best_targets(
    predict: Predict, graph: Dataset, name: str, outputs: Sequence[Field], count: int
) -> tuple[Dataset, dict[str, Rows]]:
    """For each source, the `count` best targets that it has no edge to, the best first.

    Memory grows with the graph and with the result, but not with the number of pairs.
    """
    ranking = _ranking(outputs, graph)
    candidates = NonEdges(graph, name, graph.dense(graph.blueprint.queries[name]))
    size = max(FEWEST_CANDIDATES, *(len(rows) for rows in graph.sample_of.values()))
    pairs, found = [graph.dense(name)], [predict(graph)]
    for block in candidates.in_blocks(size):
        results = predict(_asking(graph, name, block))
        order = np.lexsort([-_scores(ranking, results), block[0]])
        sources = block[0, order]
        best = order[np.arange(len(order)) - np.searchsorted(sources, sources) < count]
        pairs.append(block[:, best])
        found.append({o.name: results[o.name][best] for o in outputs})
    values: dict[str, Rows] = {
        o.name: np.concatenate([np.asarray(each[o.name]) for each in found]) for o in outputs
    }
    return _asking(graph, name, np.hstack(pairs)), values


def _ranking(outputs: Sequence[Field], data: Dataset) -> Field:
    """The output that says whether a pair is an edge; else the first whose values have an order."""
    outputs = [output for output in outputs if not output.name.endswith(SPREAD)]
    ordered = [
        output
        for output in outputs
        if output.size == 1 and all(isinstance(label, int) for label in output.classes or ())
    ]
    if not ordered:
        message = f"the values of {listing(o.name for o in outputs)} have no order to rank pairs by"
        remedy = "train an output that is one `scalar`, or a category of whole numbers"
        raise error(Code.ARGUMENT, message, Span("--top"), remedy)
    return max(ordered, key=lambda output: output.name in data.record.drawn)


def _scores(output: Field, results: Mapping[str, Rows]) -> Array:
    """[pairs], in the order of the value or of the expected class."""
    values = np.asarray(results[output.name], np.float64).reshape(len(results[output.name]), -1)
    if not output.classes:
        return values[:, 0]
    # These odds rise with the expectation, and still differ where a chance has rounded to 1.
    classes = np.array(output.classes)
    below = values @ (classes.max() - classes)
    above = values @ (classes - classes.min())
    return np.log(above + np.finfo(float).tiny) - np.log(below + np.finfo(float).tiny)


@dataclass(frozen=True)
class QueryOptions:
    """`--queries` and `--top`. With neither, the data is predicted as it was read."""

    queries: object = None
    top: int | None = None

    def __post_init__(self) -> None:
        if self.queries is not None and self.top is not None:
            message = "`--queries` and `--top` both say which pairs to score"
            raise error(Code.ARGUMENT, message, Span("--top"), "give only one of them")
        if self.top is not None:
            whole_number("top", self.top, 1)

    @property
    def option(self) -> str | None:
        return "--top" if self.top else None if self.queries is None else "--queries"

    def outputs(self, outputs: Sequence[Field], blueprint: Blueprint) -> list[Field]:
        """Those that answer it. Raises GdlError unless they are on one domain of queries."""
        if not self.option:
            return list(outputs)
        found, span = [o for o in outputs if o.rows in blueprint.queries], Span(self.option)
        if not found:
            remedy = "train a spec with `domain asked = queries(EDGES)` and an output `on asked`"
            raise error(Code.ARGUMENT, "no output of this run is on `queries`", span, remedy)
        if len(names := dict.fromkeys(str(output.rows) for output in found)) > 1:
            message = f"the outputs are on {listing(names)}, and this asks about one"
            remedy = "choose the outputs of one, with `outputs=[...]` of `Run.predict`"
            raise error(Code.ARGUMENT, message, span, remedy)
        return found

    def check_stages(self, features: Sequence[Field], blueprint: Blueprint) -> None:
        if features and self.option:
            message = f"`{self.option}` has a row for each pair, and `--stage` for each element"
            raise error(Code.ARGUMENT, message, Span("--stage"), "ask for them in two commands")
        if asked := [field.name for field in features if field.rows in blueprint.queries]:
            message = f"{listing(asked)} would be on queries, which are scored in several passes"
            raise error(Code.ARGUMENT, message, Span("--stage"), "name a stage on their ends")

    def answer(
        self, predict: Predict, data: Dataset, fields: Sequence[Field], spec: Blueprint
    ) -> tuple[Dataset, dict[str, Rows]]:
        """The data with the pairs that were scored as its queries, and the `fields` there."""
        if not self.option:
            return data, predict(data)
        name = str(fields[0].rows)
        none = {other: np.zeros((2, 0), np.int64) for other in data.blueprint.queries}
        graph = replace(data, arrays={**data.arrays, **none})
        if self.top:
            return _best_targets(predict, graph, name, fields, self.top)
        asked, notes = with_pairs(graph, spec, self.queries, name, "queries")
        print_notes(data.path, *notes)
        return asked, predict(asked)
