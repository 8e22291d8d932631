"""The relevance of each unit of each sample of a data set."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from gdldsl.blueprint.parts import Site
from gdldsl.check.orbits.factors import Factors
from gdldsl.check.orbits.samples import Samples
from gdldsl.check.samples.batches import Batch
from gdldsl.data.arrays import Array
from gdldsl.data.batches import Gatherer
from gdldsl.data.torch_data import stored
from gdldsl.studies.relevance.descent import relevances
from gdldsl.studies.relevance.distortion import Distortion, Setting
from gdldsl.studies.relevance.findings import Explained, Findings, notes_on
from gdldsl.studies.relevance.links import in_both_orders, without_queries
from gdldsl.studies.relevance.models import Models
from gdldsl.studies.relevance.neighbourhoods import Neighbourhoods, is_local
from gdldsl.studies.relevance.parts import ADDED, Part, Parts, Placed
from gdldsl.studies.relevance.poses import Pose, samples_of
from gdldsl.studies.relevance.request import Request
from gdldsl.studies.relevance.survey import Survey
from gdldsl.studies.relevance.units import ASKED, blocks_of, numbers_on, shape_of
from gdldsl.training.runs.link_prediction import QueryOptions
from gdldsl.training.runs.prediction import Predictor
from gdldsl.training.runs.run import StoredRun

SHOWN = 24  # samples that are kept for the page


class Study:
    """Raises GdlError for a request that does not fit the run."""

    def __init__(self, run: StoredRun, bindings: Sequence[str], request: Request) -> None:
        self.request, query = request, QueryOptions(request.queries)
        self.predictor = Predictor(run, bindings, request.outputs, (), query)
        self.blueprint = self.predictor.blueprint
        self.units = request.units(self.blueprint)
        self.rows = request.rows_of(self.predictor.outputs)
        self.factors = Factors(self.blueprint)

    def __call__(self, data: object, progress: Callable[[str], None] = lambda _: None) -> Findings:
        """For a path or a Python data set. A sample that is not explained has NaN."""
        request, predictor, run = self.request, self.predictor, self.predictor.run
        reading = partial(stored, bound=predictor.bound, targets=False, record=run.record)
        with reading(data, self.blueprint, "data", keep_order=True) as files:
            parts = Parts(predictor, files, data)
            models = Models(run, predictor.outputs, parts.place)

            def read() -> Iterator[Part]:
                return (replace(part, data=models.read(part.data)) for part in parts)

            survey = Survey.of(read(), request, self.units, self.rows)
            if not (self.rows and is_local(self.blueprint)):  # else a part of it may do
                request.check_size(survey.largest)
            names, dtypes = {units.name for units in self.units}, models.dtypes(survey.last)
            inputs = [field for field in self.blueprint.inputs if field.name in names]
            pools = survey.pools(inputs, self.factors, dtypes)
            setting = Setting(
                models, self.factors, pools, dtypes, run.record, request.restarts, request.seed
            )
            found = Findings(self.units, predictor.outputs, survey.last.inputs)
            work = _Work(self, survey, setting, found, progress)
            with models.frozen():
                placed = list(map(work.of_part, read()))
        for units, blocks in zip(self.units, zip(*placed, strict=True), strict=True):
            found.arrays[units.name] = parts.joined(units, blocks)
        found.notes += notes_on(found, run.metrics, self.factors)
        return found


class _Work:
    """Explains one sample after another, and keeps the account in `found`."""

    def __init__(
        self,
        study: Study,
        survey: Survey,
        setting: Setting,
        found: Findings,
        progress: Callable[[str], None],
    ) -> None:
        self.units, self.rows, self.request = study.units, study.rows, study.request
        self.survey, self.setting, self.found, self.progress = survey, setting, found, progress
        self._start = time.monotonic()

    def _tell(self, share: float) -> None:
        done, total = self.found.count, int(self.survey.is_wanted.sum())
        step = f"sample {done + 1:,} of {total:,}, {share:.0%}"
        minutes = (time.monotonic() - self._start) / 60 * (total - done) / done if done else 0
        if minutes > 2:
            step += f"; about {minutes:,.0f} minutes are left, and `--samples` takes fewer"
        self.progress(step)

    def of_part(self, part: Part) -> list[Placed]:
        """For each of the units."""
        arrays = [part.blank(units) for units in self.units]
        samples, gather = samples_of(part.data), Gatherer(part.data)
        for sample in np.flatnonzero(self.survey.is_wanted[part.numbers[None]])[:, None]:
            self._tell(0)
            batch, rows = samples.batch(sample), gather.structure(sample).rows
            number = int(part.numbers[None][sample[0]])
            near, kept = self._narrowed(batch, part.numbers[self.rows][rows[self.rows]])
            values = self._of_sample(near, samples, number)
            for units, array in zip(self.units, arrays, strict=True):
                whole = np.zeros(shape_of(batch, units))
                whole[kept.get(units.site.rows, slice(None))] = values[units.name]
                each = zip(rows[units.site.rows], part.as_in_file(whole, units), strict=True)
                for row, own in each:
                    array[row] = np.asarray(own, np.float32)
            if len(self.found.shown) < SHOWN:
                places = {name: own[kept.get(name, slice(None))] for name, own in rows.items()}
                names = {n: part.ids.get(n, part.numbers[n])[own] for n, own in places.items()}
                predictions = {name: x[0] for name, x in self._predicted(near).items()}
                self.found.shown.append(Explained(number, near, values, names, predictions))
        return list(map(part.placed, self.units, arrays))

    @torch.no_grad()
    def _predicted(self, batch: Batch, as_logits: bool = False) -> dict[str, Tensor]:
        inputs = {name: batch.fields[name].to(dtype) for name, dtype in self.setting.dtypes.items()}
        return self.setting.models(batch, 1, inputs, {}, as_logits=as_logits)

    def _narrowed(self, batch: Batch, numbers: Array) -> tuple[Batch, dict[str | None, Array]]:
        """The part of a sample that bears on the rows in question, with those marked.

        Also which of its rows are left, for the domains that lose any.
        """
        blueprint, rows = batch.blueprint, self.rows
        batch = without_queries(batch, but={output.rows for output in self.found.outputs})
        orders: dict[str | None, Tensor] = {}
        if rows:
            asked = torch.from_numpy(self.survey.is_asked[numbers] & (numbers != ADDED))
            if is_local(blueprint):
                results = partial(self._predicted, as_logits=True)
                orders |= Neighbourhoods(batch).crop(rows, asked, results)
            if rows in blueprint.queries:
                orders[rows] = asked.nonzero()[:, 0]
            else:
                inputs = (*blueprint.inputs, numbers_on(ASKED, Site(rows=rows)))
                marked = replace(batch, blueprint=blueprint.model_copy(update={"inputs": inputs}))
                batch = marked.with_fields({ASKED: asked.double()})
        return in_both_orders(batch.take(orders)), {name: x.numpy() for name, x in orders.items()}

    def _of_sample(self, batch: Batch, samples: Samples, number: int) -> dict[str, Array]:
        """The mean over the restarts that show a unit, scaled so that the largest is 1."""
        found, zeros = self.found, {u.name: np.zeros(shape_of(batch, u)) for u in self.units}
        self.request.check_size(count := sum(x.size for x in zeros.values()))
        pose = Pose.of(batch, samples, self.setting.factors)
        blocks = blocks_of(pose.batch, self.units)
        distortion = Distortion(pose, blocks, self.setting, number) if count else None
        each = relevances(distortion, self._tell) if distortion and distortion.whole else None
        for block in (block for block in blocks if len(block.merged)):
            varies = bool(distortion and distortion.has_changed[block.span].any())
            found.varies[block.name] = varies or found.varies.get(block.name, False)
        if each is None or not distortion:
            found.baseless.append(number)
            return zeros
        shown, counts = distortion.shown & distortion.has_changed, distortion.shown.sum(0)
        mean = (each * shown).sum(0) / counts.clamp(min=1)
        flat = {b.name: b.of(mean[None])[0, b.merged].flatten().numpy() for b in blocks}
        values = {name: x.clip(0) for name, x in pose.restored(flat, self.units).items()}
        largest = max(x.max(initial=0) for x in values.values()) or 1
        variances = ((each - mean) * shown).square().sum(0) / (counts * (counts - 1)).clamp(min=1)
        found.errors.append(float(variances.max().sqrt() / largest))
        return {name: x / largest for name, x in values.items()}
