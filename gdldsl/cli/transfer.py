"""`gdlc transfer`."""


def transfer() -> None:
    raise NotImplementedError
