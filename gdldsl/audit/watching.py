"""`Watcher`, under the name that `explain` imports."""

from gdldsl.verify.watching import Watcher

__all__ = ["Watcher"]
