"""`gdlc export`."""


def export() -> None:
    raise NotImplementedError
