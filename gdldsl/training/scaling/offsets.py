"""Fitting the constant that each kind of element adds to a sum, such as an atom's own energy."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from gdldsl.data.fields import Field
from gdldsl.training.batch import DeviceBatch
from gdldsl.training.feed import Feed

if TYPE_CHECKING:
    from gdldsl.training.scaling.isolated import IsolatedAtoms


def offsets_name(output: str) -> str:
    """The model's attribute for the `Offsets` of `output`."""
    return f"_offsets_{output}"


def offsets_of(model: nn.Module, output: Field) -> Any:
    """The model's `Offsets` for `output`, or None."""
    return getattr(model, offsets_name(output.name), None)


def keep_float64(model: nn.Module) -> None:
    """Makes the outputs that have offsets float64, whatever the dtype of the weights."""
    # A generated module has its own copy of the class, so `isinstance` cannot find it.
    modules: list[Any] = [m for m in model.modules() if hasattr(m, "keeps_float64")]
    for module in modules:
        module.keeps_float64 = True


@torch.no_grad()
def fit_offsets(
    model: nn.Module,
    feed: Feed,
    outputs: Sequence[Field],
    isolated: Mapping[str, "IsolatedAtoms"] | None = None,
) -> None:
    """Moves the offsets by least squares, to take up what they can of the model's errors.

    Those that the `isolated` atoms of an output settle make these exact instead.
    """
    model.eval()
    for output in outputs:
        offsets = offsets_of(model, output)
        if offsets is not None and not getattr(offsets, "is_frozen", False):
            atoms = (isolated or {}).get(output.name)
            changes, _ = _least_squares(model, feed.in_order(), output, atoms)
            offsets.bits.view(torch.float64).add_(changes.to(offsets.bits.device))


def errors_beyond_offsets(
    model: nn.Module, batches: Iterable[DeviceBatch], output: Field, atoms: "IsolatedAtoms | None"
) -> Tensor:
    """What the best offsets would leave of the errors, for each element: [samples * channels]."""
    return _least_squares(model, batches, output, atoms)[1].flatten()


def _least_squares(
    model: nn.Module, batches: Iterable[DeviceBatch], output: Field, atoms: "IsolatedAtoms | None"
) -> tuple[Tensor, Tensor]:
    """Pins the `atoms`. Returns the offsets' best further change, and the errors after it."""
    if atoms:
        atoms.pin(model)
    counts, errors = _measure(model, batches, output)
    free, changes = counts @ atoms.freedom if atoms else counts, []
    for error in errors.T:
        known = ~error.isnan()
        # Where the counts cannot tell the kinds apart, this is the smallest change.
        least = 1e-10 * float(counts[known].norm())
        changes.append(torch.linalg.pinv(free[known], atol=least) @ error[known])
    change = torch.stack(changes, 1)
    return change, (errors - free @ change) / counts.sum(1, keepdim=True)


@torch.no_grad()
def error_per_element(model: nn.Module, feed: Feed, output: Field) -> Tensor:
    """The mean size of what the model lacks for each element of the sum: [channels, 1]."""
    counts, errors = _measure(model, feed.in_order(), output)
    return (errors.abs() / counts.sum(1, keepdim=True)).nanmean(0)[:, None].nan_to_num(posinf=0)


def _measure(
    model: nn.Module, batches: Iterable[DeviceBatch], output: Field
) -> tuple[Tensor, Tensor]:
    """The count of each kind [samples, classes], and the errors [samples, channels].

    Both are multiplied by the root of the sample's weight.
    """
    counts, errors, weights = [], [], []

    def count(module: Any, arguments: tuple[Any, ...]) -> None:
        _, kinds, owners = arguments
        classes = len(module.bits)
        places = owners.index * classes + kinds.movedim(0, -1)
        flat = places.flatten().bincount(minlength=owners.total * classes)
        counts.append(flat.view(-1, classes).cpu())

    with offsets_of(model, output).register_forward_pre_hook(count):
        for batch in batches:
            error = batch.targets[output.name] - batch.results(model)[output.name]
            errors.append(error.reshape(len(error), -1).cpu())
            weights.append(batch.weighed(output.name, torch.ones(len(error), 1).double()))
    roots = torch.cat(weights).sqrt()
    return roots * torch.cat(counts), roots * torch.cat(errors)
