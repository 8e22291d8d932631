"""`gdlc explain`."""


def explain() -> None:
    raise NotImplementedError
