"""The columns that the `train` block names: they shape splits and losses, and no model sees one."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from gdldsl.blueprint.model import Blueprint
from gdldsl.data.arrays import first_true
from gdldsl.data.dataset import Annotation, Dataset
from gdldsl.data.fields import Field, sources
from gdldsl.diagnostics import Code, Refusal, listing

TIME_NAMES = ("time", "times", "date", "dates", "datetime", "date_time", "timestamp", "ds")
SAMPLE_TIMES = "<times>"  # the annotation with the times of samples that are moments


def annotation_fields(
    blueprint: Blueprint, names: Collection[str], *, is_one_sample: bool
) -> list[Field]:
    """A reader fills these like any other field: on the samples, or on the outputs' rows."""
    rows = shared_rows(blueprint, next(iter(names))) if is_one_sample and names else None
    return [
        Field(name, rows, (len(sources(blueprint, name)),), None, 1, 2, False, is_annotation=True)
        for name in names
    ]


def shared_rows(blueprint: Blueprint, option: str) -> str | None:
    """The set or edges that all outputs are on. Raises Refusal if there are several."""
    domains = {output.site.rows for output in blueprint.outputs}
    if len(domains) > 1:
        raise Refusal(
            Code.DATA_SPLIT,
            f"the data is one sample, and {listing(o.name for o in blueprint.outputs)} share no "
            f"rows that `{option}` could describe",
            f"train outputs on one domain, or remove `{option}`",
        )
    return domains.pop()


def annotated(dataset: Dataset, fields: Sequence[Field]) -> Dataset:
    """Moves what a reader made of `fields` from the arrays to the annotations. Raises Refusal."""
    arrays, annotations = dict(dataset.arrays), dict(dataset.annotations)
    for field in (field for field in fields if field.name not in annotations):
        annotations[field.name] = Annotation(field.rows, dataset.dense(field.name).astype(float))
        del arrays[field.name]
    for name, annotation in annotations.items():
        if name != "weight_by":
            if annotation.rows and dataset.num_samples > 1:
                raise per_element(name, annotation.rows)
        elif at := first_true(annotation.values < 0):
            message = f"`weight_by` is {annotation.values[at]:g} in row {at[0]} (from 0)"
            raise Refusal(Code.DATA_VALUE, message, "give weights of 0 or more")
    return replace(dataset, arrays=arrays, annotations=annotations)


def per_element(option: str, rows: str) -> Refusal:
    return Refusal(
        Code.DATA_SHAPE,
        f"`{option}` has a value for each element of `{rows}`, but a split divides whole samples",
        "give one value for each sample",
    )
