"""The wall time from an edit to its diagnostics, between a real client and `gdlc lsp`.

The server sends early diagnostics if lowering is slow. So a hover follows each answer: it waits for
lowering, and bounds the time to the last diagnostic.
"""

import argparse
import asyncio
import re
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import torch
from lsprotocol import types
from pygls.lsp.client import LanguageClient

from benchmarks.checkout import SPECS
from benchmarks.report import machine, milliseconds, positive, print_table


def edits(text: str, repeats: int) -> Iterator[tuple[str, bool]]:
    """Texts that differ from the one before, each with whether it is a good spec."""
    for turn in range(repeats):
        wider = re.sub(r"(?<=width=)\d+", lambda m, more=turn: str(int(m[0]) + more), text)
        yield wider + "#" * turn, True
        yield wider.replace("output ", "output output ", 1), False
        yield re.sub(r"(?m)^( *input \w+: )", r"\1mis", wider), "  input " not in text


async def measure(paths: list[Path], repeats: int) -> None:
    client = LanguageClient("benchmark", "1")
    answers: asyncio.Queue[types.PublishDiagnosticsParams] = asyncio.Queue()

    @client.feature(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)
    def answered(params: types.PublishDiagnosticsParams) -> None:
        answers.put_nowait(params)

    start = time.perf_counter()
    await client.start_io(sys.executable, "-m", "gdldsl", "lsp")
    await client.initialize_async(types.InitializeParams(types.ClientCapabilities()))
    client.initialized(types.InitializedParams())
    print(f"start-up: {milliseconds(time.perf_counter() - start)}")
    times: dict[str, list[float]] = {}
    complete: dict[str, list[float]] = {}
    for path in paths:
        # It is opened empty, so that the first sight of each spec is timed too.
        uri, times[path.name], complete[path.name] = path.resolve().as_uri(), [], []
        hover = types.HoverParams(types.TextDocumentIdentifier(uri), types.Position(0, 0))
        item = types.TextDocumentItem(uri, "gdl", 0, "")
        client.text_document_did_open(types.DidOpenTextDocumentParams(item))
        await answers.get()
        for version, (text, good) in enumerate(edits(path.read_text(), repeats), 1):
            edited = types.VersionedTextDocumentIdentifier(version, uri)
            whole = types.TextDocumentContentChangeWholeDocument(text)
            start = time.perf_counter()
            client.text_document_did_change(types.DidChangeTextDocumentParams(edited, [whole]))
            answer = await answers.get()
            times[path.name].append(time.perf_counter() - start)
            await client.text_document_hover_async(hover)
            complete[path.name].append(time.perf_counter() - start)
            errors = [d for d in answer.diagnostics if d.severity == types.DiagnosticSeverity.Error]
            if answer.version != version or bool(errors) == good:
                raise SystemExit(f"{path}: a wrong answer to edit {version}: {answer}")
    await client.shutdown_async(None)
    client.exit(None)
    await client.stop()
    rows = [
        [name, *map(milliseconds, (median(found[::3]), max(found), max(complete[name])))]
        for name, found in times.items()
    ]
    print_table(["Spec", "Median of good edits", "Slowest", "Slowest with lowering"], rows)
    every = [seconds for found in times.values() for seconds in found]
    good = [seconds for found in times.values() for seconds in found[::3]]
    print(f"{len(every)} edits: slowest {milliseconds(max(every))},", end=" ")
    print(f"with lowering {milliseconds(max(map(max, complete.values())))};", end=" ")
    print(f"median of those that leave a good spec {milliseconds(median(good))}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("specs", nargs="*", type=Path, help="default: all of specs/")
    parser.add_argument("--repeats", type=positive, default=10, help="rounds of three edits")
    args = parser.parse_args()
    print(machine(torch.device("cpu")), flush=True)
    asyncio.run(measure(args.specs or sorted(SPECS.glob("*.gdl")), args.repeats))


if __name__ == "__main__":
    main()
