"""What reading decided from a file's content. A run stores it, and reads later files by it."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Literal

from pydantic import BaseModel, ConfigDict

from gdldsl.data.fields import Field

Direction = Literal["directed", "both listed", "reverses added"]


class TableLayout(BaseModel):
    """The columns of one table, by their numbers from 0. `header` is empty where it had none."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    header: tuple[str, ...]
    width: int
    fields: dict[str, tuple[int, ...]]
    keys: tuple[int, ...] = ()  # a row's id, or an edge's two ends
    roles: tuple[int, ...] = ()
    separator: str = ","
    decimal_mark: str = ""  # empty where no number had one


class PictureFormat(BaseModel):
    """The pictures of one field: their `depth`, or for masks the pixel value of each class.

    Masks with a `palette`, which has the colour of each index, were read by index.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    depth: str = ""
    values: tuple[str, ...] = ()
    palette: dict[int, str] = {}


class Record(BaseModel):
    """`layouts` has each table by its job, such as `nodes`, and `classes` the words that the
    classes of a `category(n)` stand for. `sources` has the arrays, files or properties that filled
    each field, in formats without columns. `keys` has those of a Python sample, and `unread_keys`
    the ones that filled no field.
    `drawn` has the outputs on queries that no column fills, which say whether a pair is an edge.
    `copies` has the edges that list the links of others again, and are hidden with those.
    `orders` has the elements that a matrix without names was read for, by its checksum.
    `has_trajectories` says that the first axis of a series' array counted those, and not moments.
    `coordinates` has those along each axis of a grid, where the file had any. `dimensions` has
    those of a NetCDF file in their order, with the coordinates of the ones that are channels.
    `date_steps` has the seconds between the moments of a series, by each reading of its dates.
    `is_kept` is false for a run of format 1, which kept none of this, so that each file is read
    by its own content.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    layouts: dict[str, TableLayout] = {}
    classes: dict[str, tuple[str, ...]] = {}
    directions: dict[str, Direction] = {}
    sources: dict[str, tuple[str, ...]] = {}
    keys: dict[str, tuple[str, ...]] = {}
    unread_keys: tuple[str, ...] = ()
    drawn: tuple[str, ...] = ()
    copies: dict[str, str] = {}
    pictures: dict[str, PictureFormat] = {}
    orders: dict[str, tuple[str, ...]] = {}
    has_trajectories: bool = False
    coordinates: dict[str, tuple[tuple[float, ...], ...]] = {}
    dimensions: dict[str, tuple[str, ...]] = {}
    date_steps: tuple[float, ...] = ()
    is_kept: bool = True

    def worded(self, fields: Iterable[Field]) -> list[Field]:
        """`fields`, with the training file's words in place of the numbers of their classes."""
        return [replace(f, classes=self.classes.get(f.name, f.classes)) for f in fields]


class Recorder:
    """One reading's decisions: those of `given` where it has them, else made and noted here.

    `bound` names the fields whose source the user gave for this very file.
    """

    def __init__(self, given: Record | None, bound: Collection[str], targets: bool) -> None:
        self.given, self.bound, self.targets = given, bound, targets
        self.is_format_1 = given is not None and not given.is_kept
        start = given or Record()
        self.layouts, self.classes = dict(start.layouts), dict(start.classes)
        self.directions, self.orders = dict(start.directions), dict(start.orders)
        self.has_trajectories = start.has_trajectories
        self.sources: dict[str, tuple[str, ...]] = {}  # of this reading alone
        self.added: dict[str | None, int] = {}  # of each domain, the rows that no file has

    @property
    def learns_words(self) -> bool:
        return self.given is None or self.is_format_1

    def record(self, own: Record) -> Record:
        """The given one, or else `own`, which a reader returned, with all that was noted here."""
        names = "layouts", "classes", "directions", "sources", "orders", "has_trajectories"
        noted = {name: getattr(self, name) for name in names}
        return self.given or own.model_copy(update=noted)
