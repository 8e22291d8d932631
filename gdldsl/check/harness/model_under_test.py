"""The module under test, called as the language documents."""

import copy
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.names import attribute, batch_argument
from gdldsl.check.harness.binding import bind
from gdldsl.check.harness.budget import Budget, TooCostly
from gdldsl.check.harness.costs import Cost, Price
from gdldsl.check.harness.replay import Data, in_order, promoted
from gdldsl.check.isolation import CPU
from gdldsl.check.measures import TOLERANCE, hide_masked
from gdldsl.check.samples.actions import Action
from gdldsl.check.samples.batches import Batch
from gdldsl.diagnostics import Span, counted, listing

Outputs = dict[str, Tensor]
Arguments = dict[str, Tensor | int]

MOST_SAMPLES = 512  # in a batch: many, to meet rare faults
MOST_CALLS = 16  # for a batch, where each sample takes one


@dataclass(frozen=True)
class Snapshot:
    """A module's weights, and whether each submodule is training. The module itself is ""."""

    weights: Mapping[str, Tensor]
    modes: Mapping[str, bool]


class CallFailed(Exception):
    """The module raised, or returned something other than the declared outputs."""

    @property
    def is_refusal(self) -> bool:
        """A ValueError is how a module says that it does not take an input."""
        return isinstance(self.__cause__, ValueError)


class _CastWatch(TorchFunctionMode):
    """Sees the customary `x.float()` of an argument, which means no more than "as the weights"."""

    def __init__(self, arguments: Arguments) -> None:
        super().__init__()
        self.arguments, self.saw_one = arguments.values(), False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.float and args[0].dtype == torch.float64:
            self.saw_one |= any(args[0] is argument for argument in self.arguments)
        return func(*args, **kwargs or {})


def describe(failure: BaseException) -> str:
    """An exception on one line, with the last place outside torch and gdlc that it came through."""
    libraries = (Path(torch.__file__).parent, Path(__file__).parents[2])
    frames = [
        frame
        for frame in traceback.extract_tb(failure.__traceback__)
        if not any(map(Path(frame.filename).is_relative_to, libraries))
        and not frame.filename.startswith("<frozen")
    ]
    place = f" ({Path(frames[-1].filename).name}:{frames[-1].lineno})" if frames else ""
    text = str(failure).strip().partition("\n")[0]
    return f"{type(failure).__name__}{': ' if text else ''}{text}{place}"


class ModelUnderTest:
    """Passes a module those optional arguments that its `forward` accepts.

    One without `<set>_batch` gets a sample at a time. One without `num_samples` cannot know of
    empty samples, and `sees_empties` tells the caller to draw none. Only the module is on `device`:
    batches, outputs and states are on the CPU. Its numbers have `dtype`, and theirs float64.

    Each call is paid from `budget` by the model's `cost`, and raises TooCostly if it cannot be.
    """

    def __init__(
        self,
        blueprint: Blueprint,
        module: nn.Module,
        device: torch.device = CPU,
        dtype: torch.dtype = torch.float64,
    ) -> None:
        self.blueprint, self.module, self.device, self.dtype = blueprint, module, device, dtype
        self.where = Span(type(module).__name__)
        self.binding = bind(blueprint, module.forward, self.where)
        self.accepted, self.required = set(self.binding.names.values()), self.binding.required

        outermost = [name for name, domain in blueprint.sets.items() if not domain.within]
        self.takes_batches = self.accepted.issuperset(map(batch_argument, outermost))
        self.sees_empties = self.takes_batches and "num_samples" in self.accepted
        self.sees_empties &= not self.binding.packed
        # PyTorch Geometric's `batch` is sorted, and many of its layers rely on that.
        self.needs_sorted = self.binding.names.get("batch", "batch") != "batch"
        sized = {field.site.rows for field in blueprint.inputs}
        optional = {"num_samples", *(batch_argument(name) for name in outermost if name in sized)}
        self.optional = (optional & self.accepted) - self.required
        self.needs_gradients = False
        self.saves_memory = False  # by recording no gradients in training mode either
        self.is_promoted = False  # it makes float32 tensors, and is given float64 ones instead
        self.is_watched = True  # for such casts, until a call has returned
        self.adapts = True  # tries a failed call with gradients, and with promotion
        self.tolerance = TOLERANCE  # for moves that mix features
        self.pristine: nn.Module | None = None  # a copy that has never been called
        self.reused: Arguments | None = None  # unless None, the last call's tensors serve the next
        self.cost, self.budget = Cost(), Budget()
        self._keeps_buffers = True

    @property
    def mode(self) -> str:
        return "training" if self.module.training else "evaluation"

    def tolerance_for(self, action: Action) -> float:
        return TOLERANCE if action.keeps_features else self.tolerance

    def price(self, batch: Batch, graph: bool = False) -> Price:
        """Of a call in the present mode, and with a `graph` of its derivative too."""
        price = self.cost.of_call(batch, self.module.training, graph)
        if self.module.training and not (graph or self.saves_memory):
            price = price._replace(memory=self.cost.of_call(batch, graph=True).memory)
        further_calls = 0 if self.takes_batches else batch.count(None) - 1
        return price._replace(work=price.work + further_calls * self.cost.overhead)

    def affordable_samples(self, sized: Blueprint, work: float) -> int:
        """The ordinary ones that one call of that much work takes."""
        most = MOST_SAMPLES if self.takes_batches else MOST_CALLS
        return min(int(work * self.budget.effort / self.cost.of_sample(sized)), most)

    def require_sample(self, sized: Blueprint) -> None:
        """Raises TooCostly if one cannot be paid for, before the memory to draw it is spent."""
        self.budget.require(Price(self.cost.of_sample(sized), 0), what="one sample")

    def pay_for_copies(self, count: int) -> None:
        """Of the weights, held at once. Raises TooCostly."""
        copies = counted(count, "copy", "copies")
        self.budget.spend(self.cost.of_copies(count), f"{copies} of the weights")

    def stage_modules(self) -> dict[str, nn.Module]:
        stages = (stage.name for stage in self.blueprint.stages if stage.built)
        found = {name: getattr(self.module, attribute(name), None) for name in stages}
        return {name: module for name, module in found.items() if isinstance(module, nn.Module)}

    def state(self) -> Snapshot:
        weights = self.module.state_dict().items()
        return Snapshot(
            {key: v.to(CPU, copy=True) for key, v in weights if isinstance(v, Tensor)},
            {name: child.training for name, child in self.module.named_modules()},
        )

    def random_state(self) -> Tensor:
        """It changes when the module draws random numbers, on the CPU or on its GPU."""
        own = [torch.cuda.get_rng_state(self.device)] if self.device.type == "cuda" else []
        return torch.cat([torch.get_rng_state(), *own])

    def restore(self, state: Snapshot, strict: bool = False) -> None:
        self.module.train()  # some layers freeze their weights on entering evaluation mode
        self.module.load_state_dict(state.weights, strict)
        self.module.train(state.modes[""])
        for name, child in self.module.named_modules():
            child.training = state.modes.get(name, child.training)

    def follow(self, other: "ModelUnderTest") -> None:
        """Takes the weights and the modes of a module with the same structure."""
        self.restore(other.state(), strict=True)
        self.saves_memory = other.saves_memory

    def fresh(self, state: Snapshot) -> "ModelUnderTest":
        """A copy in `state` that remembers no call."""
        assert self.pristine is not None
        other = copy.copy(self)
        other.module = copy.deepcopy(self.pristine)
        other.restore(state)
        return other

    def __call__(self, batch: Batch, bare: bool = False) -> Outputs:
        """The outputs by name. `bare` leaves out the arguments that one sample can do without."""
        return self._results(batch, bare, graph=False)

    def differentiable(self, batch: Batch) -> Outputs:
        """The outputs with their autograd graph, which reaches back to the batch's fields."""
        with torch.enable_grad():
            return self._results(batch, False, graph=True)

    def failure(self, batch: Batch) -> CallFailed | None:
        try:
            self(batch)
        except CallFailed as failure:
            return failure
        except TooCostly as reason:
            self.budget.shorten(f"a failure was not traced: {reason}")
        return None

    def update_buffers(self, batch: Batch) -> None:
        """A call after which, unlike after any other, the running statistics stay changed."""
        self._keeps_buffers = False
        try:
            self(batch)
        finally:
            self._keeps_buffers = True

    def arguments(self, batch: Batch, bare: bool = False) -> Arguments:
        """Under the names that `forward` has. They are copies, since a module may write to them."""
        reals = {k: v.to(self.dtype) for k, v in batch.fields.items() if v.is_floating_point()}
        tensors = batch.fields | reals | batch.edges
        tensors |= {batch_argument(name): parents for name, parents in batch.parents.items()}
        offered: Arguments = {
            name: value.clone(memory_format=torch.contiguous_format)
            for name, value in tensors.items()
        }
        offered["num_samples"] = batch.count(None)
        left_out = self.optional if bare else ()
        return {k: offered[own] for k, own in self.binding.names.items() if own not in left_out}

    def _results(self, batch: Batch, bare: bool, graph: bool) -> Outputs:
        self.budget.spend_on_call(self.price(batch, graph), batch)
        if self.takes_batches:
            return self._call(batch, bare, graph)
        results = [self._call(sample, bare, graph) for sample in batch.samples()]
        orders = batch.rows_in(batch.sample_of(None))
        return {
            o.name: torch.cat([result[o.name] for result in results])[orders[o.site.rows].argsort()]
            for o in self.blueprint.outputs
        }

    def _call(self, batch: Batch, bare: bool, graph: bool) -> Outputs:
        """Finds out on the way whether `forward` needs gradients, or makes float32 tensors."""
        arguments = self._on_device(batch, bare)
        watch = _CastWatch(arguments)
        try:
            with watch if self.is_watched else nullcontext():
                result = self._forward(arguments, graph)
        except (Exception, SystemExit) as failure:
            if cause := self._adapt(batch, bare, graph, failure):
                raise CallFailed(f"`forward` raised {describe(cause)}") from cause
            return self._call(batch, bare, graph)
        outputs, self.is_watched = self._outputs(batch, result), False
        for name, values in outputs.items():
            if (watch.saw_one or values.dtype == torch.float32) and not self.is_promoted:
                self.is_promoted = True
                return self._call(batch, bare, graph)
            if values.dtype != torch.float64:
                raise CallFailed(f"`{name}` is {values.dtype} after `.double()`")
        return {
            o.name: hide_masked(values if graph else values.detach().clone(), o.typed)
            for o, values in zip(self.blueprint.outputs, outputs.values(), strict=True)
        }

    def _on_device(self, batch: Batch, bare: bool) -> Arguments:
        arguments = self.arguments(batch, bare).items()
        return {k: v.to(self.device) if isinstance(v, Tensor) else v for k, v in arguments}

    def _adapt(
        self, batch: Batch, bare: bool, graph: bool, failure: BaseException
    ) -> BaseException | None:
        """Turns on gradients or promotion, where a call fails without and returns with them.

        If neither helps, returns the failure that remains with both.
        """
        if not (self.adapts and isinstance(failure, RuntimeError)):
            return failure

        def attempt(settings: tuple[bool, bool]) -> BaseException | None:
            self.needs_gradients, self.is_promoted = settings
            try:
                self._forward(self._on_device(batch, bare), graph)
            except (Exception, SystemExit) as again:
                return again
            return None

        own = self.needs_gradients, self.is_promoted
        for settings in sorted({(True, own[1]), (own[0], True), (True, True)} - {own}):
            if remaining := attempt(settings):
                failure = remaining
            elif attempt(own):
                self.needs_gradients, self.is_promoted = settings
                return None
            else:
                break  # it fails only now and then, as with a stale cache
        self.needs_gradients, self.is_promoted = own
        return failure

    def _forward(self, arguments: Arguments, graph: bool) -> object:
        if self.reused is not None:
            with torch.no_grad():
                for name, value in arguments.items():
                    if isinstance(value, Tensor):
                        kept = self.reused.setdefault(name, value)
                        assert isinstance(kept, Tensor)
                        arguments[name] = kept.copy_(value)
        graph |= self.needs_gradients or (self.module.training and not self.saves_memory)
        precision = promoted() if self.is_promoted else nullcontext()
        with torch.set_grad_enabled(graph), self._keeping_buffers(), precision:
            if self.binding.packed:
                return self.module(Data(arguments))
            return self.module(**arguments)

    @contextmanager
    def _keeping_buffers(self) -> Iterator[None]:
        """Training updates running statistics, and two calls must start from the same ones."""
        buffers = self.module.buffers() if self.module.training and self._keeps_buffers else ()
        saved = [(buffer, buffer.clone()) for buffer in buffers if buffer.is_floating_point()]
        try:
            yield
        finally:
            for buffer, values in saved:
                buffer.data.copy_(values)

    def _outputs(self, batch: Batch, result: object) -> Outputs:
        names = [output.name for output in self.blueprint.outputs]
        results = in_order(result, names)
        tensors = [values for values in results if isinstance(values, Tensor)]
        if not len(results) == len(tensors) == len(names):
            raise CallFailed(f"`forward` must return one tensor for each of {listing(names)}")

        outputs = {}
        for output, values in zip(self.blueprint.outputs, tensors, strict=True):
            row = batch.blueprint.lookup.shape(output.site, output.typed, logits=True)
            shape = [batch.count(output.site.rows), *row]
            if list(values.shape) not in (shape, [shape[0], 1, *row]):
                raise CallFailed(f"`{output.name}` has the shape {list(values.shape)}, not {shape}")
            values = values.reshape(shape).cpu()
            outputs[output.name] = values if self.dtype == torch.float64 else values.double()
        return outputs
