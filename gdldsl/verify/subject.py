"""The module under test, called as the language documents."""

import inspect
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import Tensor, nn

from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.names import attribute, batch_argument
from gdldsl.diagnostics import Code, Span, error, listing
from gdldsl.verify.batches import Batch
from gdldsl.verify.measures import hide_masked

Outputs = dict[str, Tensor]


class CallFailed(Exception):
    """The module raised, or returned something other than the declared outputs."""

    @property
    def is_refusal(self) -> bool:
        """A ValueError is how a module says that it does not take an input."""
        return isinstance(self.__cause__, ValueError)


def describe(failure: BaseException) -> str:
    """An exception on one line, with the last place outside torch and gdlc that it came through."""
    libraries = (Path(torch.__file__).parent, Path(__file__).parents[1])
    frames = [
        frame
        for frame in traceback.extract_tb(failure.__traceback__)
        if not any(map(Path(frame.filename).is_relative_to, libraries))
        and not frame.filename.startswith("<frozen")
    ]
    place = f" ({Path(frames[-1].filename).name}:{frames[-1].lineno})" if frames else ""
    text = str(failure).strip().partition("\n")[0]
    return f"{type(failure).__name__}{': ' if text else ''}{text}{place}"


class Subject:
    """Passes a module those optional arguments that its `forward` accepts.

    One without `<set>_batch` gets a sample at a time. One without `num_samples` cannot know of
    empty samples, and `sees_empties` tells the caller to draw none.
    """

    def __init__(self, blueprint: Blueprint, module: nn.Module) -> None:
        self.blueprint, self.module = blueprint, module
        self.where = Span(type(module).__name__)
        parameters = inspect.signature(module.forward).parameters.values()
        named = [p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
        data = [*(field.name for field in blueprint.inputs), *blueprint.edges]
        offered = [*data, *map(batch_argument, blueprint.sets), "num_samples"]
        takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters)
        self.accepted = set(offered) if takes_any else {p.name for p in named}
        self.required = {p.name for p in named if p.default is p.empty}

        remedy = f"its arguments are passed by keyword, from {listing(offered)}"
        if missing := [name for name in data if name not in self.accepted]:
            raise error(Code.ARGUMENT, f"`forward` lacks {listing(missing)}", self.where, remedy)
        if unknown := sorted(self.required - set(offered)):
            message = f"`forward` requires {listing(unknown)}, which the spec does not declare"
            raise error(Code.ARGUMENT, message, self.where, remedy)

        outermost = [name for name, domain in blueprint.sets.items() if not domain.within]
        self.takes_batches = self.accepted.issuperset(map(batch_argument, outermost))
        self.sees_empties = self.takes_batches and "num_samples" in self.accepted
        sized = {field.site.rows for field in blueprint.inputs}
        optional = {"num_samples", *(batch_argument(name) for name in outermost if name in sized)}
        self.optional = (optional & self.accepted) - self.required
        self.needs_gradients = False
        self.saves_memory = False  # by recording no gradients in training mode either

    @property
    def mode(self) -> str:
        return "training" if self.module.training else "evaluation"

    def stage_modules(self) -> dict[str, nn.Module]:
        stages = (stage.name for stage in self.blueprint.stages if stage.built)
        found = {name: getattr(self.module, attribute(name), None) for name in stages}
        return {name: module for name, module in found.items() if isinstance(module, nn.Module)}

    def follow(self, other: "Subject") -> None:
        """Takes the weights and the modes of a module with the same structure."""
        self.module.train()  # some layers freeze their weights on entering evaluation mode
        self.module.load_state_dict(other.module.state_dict())
        self.module.train(other.module.training)
        modes = {name: child.training for name, child in other.module.named_modules()}
        for name, child in self.module.named_modules():
            child.training = modes.get(name, child.training)
        self.saves_memory = other.saves_memory

    def __call__(self, batch: Batch, bare: bool = False) -> Outputs:
        """The outputs by name. `bare` leaves out the arguments that one sample can do without."""
        if self.takes_batches:
            return self._call(batch, bare)
        selections = [batch.rows_of(sample) for sample in range(batch.count(None))]
        results = [self._call(batch.take(rows), bare) for rows in selections]
        outputs = {}
        for output in self.blueprint.outputs:
            order = torch.cat([rows[output.site.rows] for rows in selections]).argsort()
            outputs[output.name] = torch.cat([result[output.name] for result in results])[order]
        return outputs

    def _call(self, batch: Batch, bare: bool) -> Outputs:
        tensors = batch.fields | batch.edges
        tensors |= {batch_argument(name): parents for name, parents in batch.parents.items()}
        # Copies, since a module may write to its arguments.
        arguments: dict[str, Tensor | int] = {
            name: value.clone(memory_format=torch.contiguous_format)
            for name, value in tensors.items()
        }
        arguments["num_samples"] = batch.count(None)
        passed = self.accepted - self.optional if bare else self.accepted
        try:
            result = self._forward({k: value for k, value in arguments.items() if k in passed})
        except (Exception, SystemExit) as failure:
            raise CallFailed(f"`forward` raised {describe(failure)}") from failure
        return self._outputs(batch, result)

    def _forward(self, arguments: Mapping[str, Tensor | int]) -> object:
        if not (self.needs_gradients or (self.module.training and not self.saves_memory)):
            try:
                with torch.no_grad(), self._keeping_buffers():
                    return self.module(**arguments)
            except RuntimeError as failure:
                if "grad" not in str(failure):
                    raise
                self.needs_gradients = True  # it differentiates inside `forward`
        with torch.enable_grad(), self._keeping_buffers():
            return self.module(**arguments)

    @contextmanager
    def _keeping_buffers(self) -> Iterator[None]:
        """Training updates running statistics, and two calls must start from the same ones."""
        buffers = self.module.buffers() if self.module.training or self.needs_gradients else ()
        saved = [(buffer, buffer.clone()) for buffer in buffers if buffer.is_floating_point()]
        try:
            yield
        finally:
            for buffer, values in saved:
                buffer.detach().copy_(values)

    def _outputs(self, batch: Batch, result: object) -> Outputs:
        names = [output.name for output in self.blueprint.outputs]
        if hasattr(result, "_asdict") and set(result._asdict()) == set(names):
            result = result._asdict()
        if isinstance(result, Mapping):
            result = [result.get(name) for name in names]
        results = list(result) if isinstance(result, tuple | list) else [result]
        tensors = [values for values in results if isinstance(values, Tensor)]
        if not len(results) == len(tensors) == len(names):
            raise CallFailed(f"`forward` must return one tensor for each of {listing(names)}")

        outputs = {}
        for output, values in zip(self.blueprint.outputs, tensors, strict=True):
            row = batch.blueprint.lookup.shape(output.site, output.typed, logits=True)
            shape = [batch.count(output.site.rows), *row]
            if list(values.shape) != shape:
                raise CallFailed(f"`{output.name}` has the shape {list(values.shape)}, not {shape}")
            if values.dtype != torch.float64:
                raise CallFailed(f"`{output.name}` is {values.dtype} after `.double()`")
            outputs[output.name] = hide_masked(values.detach().clone(), output.typed)
        return outputs
