"""`gdlc ablate`."""


def ablate() -> None:
    raise NotImplementedError
