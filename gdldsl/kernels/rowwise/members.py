"""The submodules and tensors that a method reads, and a quick test that they are still the same."""

from collections.abc import Collection, Hashable, Iterator
from typing import Any, NamedTuple

from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from gdldsl.torch_internals import has_hooks, registries

_OF_EACH_MODULE = frozenset(vars(nn.Module()))
# Where a module keeps what is known of its members.
KEPT = "_kernels"


class Slot(NamedTuple):
    """The member `name` of the module numbered `owner`. The method's own is 0."""

    owner: int
    name: str


class Members:
    """All that lies under the `names` of `root`. `home` is the Python module of the method.

    Floating-point tensors are `weights`, which are read at each call. Other tensors are `fixed`.
    """

    def __init__(self, root: nn.Module, names: Collection[str], home: str) -> None:
        self._home, self._handles, self._hooked = home, -1, ""
        self.modules: list[nn.Module] = []  # those numbered from 1
        self.places: list[Slot] = []
        self.weights: list[Slot] = []
        self.fixed: list[tuple[Slot, Tensor | None]] = []
        self._weights: list[tuple[dict[str, Any], str]] = []
        self._fixed: list[tuple[dict[str, Any], str, object]] = []
        self._parents: list[dict[str, Any]] = []
        self._add(root, 0, names)
        self._children = [dict(each) for each in self._parents]
        self._attributes = list(map(vars, self.modules))
        self._counts = list(map(len, self._attributes))
        self._types: list[Any] = list(map(type, self.modules))
        self._forwards = [(kind, kind.forward) for kind in dict.fromkeys(self._types)]
        self.alteration = next(self._alterations(home), "")

    def _add(self, module: nn.Module, number: int, names: Collection[str] | None = None) -> None:
        children, *tensors = registries(module)
        for registry in (*tensors, children):
            for name, member in registry.items():
                if names is not None and name not in names:
                    continue
                if isinstance(member, nn.Module):
                    self.modules.append(member)
                    self.places.append(Slot(number, name))
                    self._add(member, len(self.modules))
                elif member is not None and member.is_floating_point():
                    self.weights.append(Slot(number, name))
                    self._weights.append((registry, name))
                else:
                    self.fixed.append((Slot(number, name), member))
                    self._fixed.append((registry, name, member))
        if children or isinstance(module, nn.ModuleList):
            self._parents.append(children)

    def _alterations(self, home: str) -> Iterator[str]:
        """Code that is not the generated module's may do more than compute."""
        for module, (_, name) in zip(self.modules, self.places, strict=True):
            kind = type(module)
            if kind.__module__ != home and kind not in (nn.ModuleList, nn.Linear, nn.Identity):
                yield f"`{name}` is a {kind.__name__}"
            origin = getattr(kind.forward, "__module__", None) or ""
            is_patched = origin != home and not origin.startswith("torch.nn.")
            if is_patched or any(
                isinstance(x, Tensor) or (callable(x) and hasattr(kind, attribute))
                for attribute, x in vars(module).items()
            ):
                yield f"`{name}` is patched"

    def hooks(self) -> str:
        """Says which module has hooks, if any. None is added without a new handle."""
        if self._hooked or self._handles != RemovableHandle.next_id:
            handles, places = RemovableHandle.next_id, zip(self.modules, self.places, strict=True)
            found = (f"`{name}` has hooks" for module, (_, name) in places if has_hooks(module))
            self._hooked, self._handles = next(found, ""), handles
        return self._hooked

    def current_weights(self) -> list[Any] | None:
        """None if anything else has changed."""
        try:
            if (
                self._parents == self._children
                and self._counts == list(map(len, self._attributes))
                and self._types == list(map(type, self.modules))
                and not [1 for kind, forward in self._forwards if kind.forward is not forward]
                and not [1 for registry, name, x in self._fixed if registry[name] is not x]
            ):
                return self.read_weights()
        except KeyError:
            pass
        return None

    def read_weights(self) -> list[Any]:
        return [registry[name] for registry, name in self._weights]

    def description(self) -> Hashable:
        """Equal for members that compute the same, given weights of the same shapes."""
        settings = [self._frozen(settings_of(module)) for module in self.modules]
        fixed = [(slot, self._frozen(x)) for slot, x in self.fixed]
        return *self._types, *self._forwards, *self.places, *settings, *fixed, *self.weights

    def _frozen(self, x: Any) -> Hashable:
        if isinstance(x, Tensor):
            return x.dtype, x.shape, x.cpu().numpy().tobytes()
        if isinstance(x, dict):
            return tuple(x), self._frozen(list(x.values()))
        if isinstance(x, list | tuple):
            return tuple([each if type(each) is int else self._frozen(each) for each in x])
        if type(x).__module__ == self._home:
            return type(x).__name__, self._frozen(vars(x))
        # What else a user has left with a module, its code does not read.
        return x if isinstance(x, int | float | str) else None


def settings_of(module: nn.Module) -> dict[str, Any]:
    """The attributes that its own class has given it."""
    return {k: x for k, x in vars(module).items() if k not in _OF_EACH_MODULE and k != KEPT}
