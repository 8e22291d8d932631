"""The server as a process of its own, behind a real client."""

import asyncio
import itertools
import sys

import pytest
import pytest_lsp
from lsprotocol import types
from pygls.protocol import default_converter
from pytest_lsp import ClientServerConfig, LanguageClient, client_capabilities

from tests.support import SPECS, spec

pytestmark = pytest.mark.asyncio(loop_scope="module")
COUNTER = itertools.count()
MUTAG = (SPECS / "mutag.gdl").read_text()
# Characters of two UTF-16 units, and two at which Python would end a line.
WIDE = (
    '\ufeffmodel M { # \u2028\x0c\r\n const e = "😀😀" domain d = set() input x: scalar on d\r\n'
    'const f = "😀" output y: scalar on d = local(x)}'
)


def listening_client():
    made = LanguageClient(converter_factory=default_converter)
    made.published = asyncio.Queue()
    made.feature(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)(lambda p: made.published.put_nowait(p))
    made.feature(types.WINDOW_SHOW_MESSAGE)(lambda params: made.messages.append(params))
    return made


COMMAND = [sys.executable, "-m", "gdldsl", "lsp", "--stdio"]


@pytest_lsp.fixture(scope="module", config=ClientServerConfig(COMMAND, listening_client))
async def client(lsp_client: LanguageClient):
    capabilities = client_capabilities("visual-studio-code")
    await lsp_client.initialize_session(types.InitializeParams(capabilities))
    yield
    await lsp_client.shutdown_session()
    assert not lsp_client.messages


async def published(client, uri):
    while (found := await asyncio.wait_for(client.published.get(), 120)).uri != uri:
        pass
    return found


async def opened(client, text):
    uri = f"untitled:{next(COUNTER)}.gdl"
    item = types.TextDocumentItem(uri, "gdl", 0, text)
    client.text_document_did_open(types.DidOpenTextDocumentParams(item))
    return types.TextDocumentIdentifier(uri), (await published(client, uri)).diagnostics


def change(client, document, version, text):
    edited = types.VersionedTextDocumentIdentifier(version, document.uri)
    whole = types.TextDocumentContentChangeWholeDocument(text)
    client.text_document_did_change(types.DidChangeTextDocumentParams(edited, [whole]))


def at(text, needle, offset=0):
    lines = text[: text.index(needle) + offset].split("\n")
    return types.Position(len(lines) - 1, len(lines[-1].encode("utf-16-le")) // 2)


def over(text, needle, start, stop):
    return types.Range(at(text, needle, start), at(text, needle, stop))


async def test_an_error_comes_with_its_code_and_remedy_and_goes_when_fixed(client):
    text = MUTAG.replace("local(element", "local(elemnt")
    document, (found,) = await opened(client, text)
    assert (found.code, found.severity) == ("E101", types.DiagnosticSeverity.Error)
    assert found.range == over(text, "elemnt", 0, 6)
    assert "did you mean `element`?" in found.message
    change(client, document, 1, MUTAG)
    after = await published(client, document.uri)
    assert (after.version, list(after.diagnostics)) == (1, [])


SLIDING = "domain S = space(2) symmetry translate(S) "


@pytest.mark.parametrize(
    ("text", "codes"),
    [
        ("", ["E100"]),
        (spec("const a =\ninput x scalar\noutput y: scalar"), ["E100", "E100"]),
        (spec("symmetry negate(y)\ninput x: scalar\noutput y: scalar"), ["E303"]),
        (spec("symmetry negate(x) input x: scalar output y: scalar = linear(x)"), ["E205"]),
        (spec(SLIDING + "input x: scalar input at: point(S) output y: scalar"), ["W002"]),
        ("#" * 100_001, ["E002"]),
    ],
    ids=["empty", "syntax", "lowering", "unread", "warning of lowering", "long"],
)
async def test_each_phase_reports(client, text, codes):
    document, found = await opened(client, text)
    found = found or (await published(client, document.uri)).diagnostics  # if lowering was late
    assert [each.code for each in found] == codes
    assert [each.severity for each in found] == [1 + code.startswith("W") for code in codes]


async def test_a_duplicate_points_to_the_first_and_closing_clears_it(client):
    text = spec("input x: scalar\ninput x : scalar\noutput y: scalar")
    document, (found,) = await opened(client, text)
    assert found.related_information[0].location.range == over(text, "x:", 0, 1)
    client.text_document_did_close(types.DidCloseTextDocumentParams(document))
    assert not (await published(client, document.uri)).diagnostics


async def test_a_burst_of_edits_ends_with_the_diagnostics_of_the_last(client):
    document, _ = await opened(client, "")
    for length in range(1, len(MUTAG) + 1):
        change(client, document, length, MUTAG[:length])
    while (found := await published(client, document.uri)).version != len(MUTAG):
        pass
    assert not found.diagnostics


async def test_edits_are_answered_while_a_costly_spec_is_lowered(client):
    body = "domain a = set()  domain S = space(3)  symmetry rotate(S)  input p: point(S) on a\n"
    text = spec(body + "output y: vector(S) on a = local(within=radius(p, 3), degree=4, depth=4)")
    document, found = await opened(client, text)
    assert not found
    shape = client.text_document_hover_async(types.HoverParams(document, at(text, "y:")))
    shape = asyncio.ensure_future(shape)
    await asyncio.sleep(0)
    change(client, document, 1, text + "}")
    assert (await published(client, document.uri)).diagnostics[0].code == "E100"
    assert not shape.done()
    assert "`[a, 3]`" in (await shape).contents.value


async def test_hover_gives_type_and_shape(client):
    document, _ = await opened(client, MUTAG)
    found = await client.text_document_hover_async(
        types.HoverParams(document, at(MUTAG, "pool(colours", 7))
    )
    assert "stage colours = local(" in found.contents.value
    assert "`[atoms, 64]`" in found.contents.value
    assert found.range == over(MUTAG, "pool(colours", 5, 12)
    for nowhere in (types.Position(0, 5), types.Position(4, 99), types.Position(999, 0)):
        assert await client.text_document_hover_async(types.HoverParams(document, nowhere)) is None


async def test_positions_count_utf16_units_and_the_protocols_lines(client):
    document, found = await opened(client, WIDE)
    assert not found
    asked = types.DefinitionParams(document, at(WIDE, "(x)", 1))
    target = await client.text_document_definition_async(asked)
    assert target == types.Location(document.uri, over(WIDE, "x:", 0, 1))
    broken = WIDE.replace("(x)", "(z)")
    change(client, document, 1, broken)
    assert (await published(client, document.uri)).diagnostics[0].range == over(broken, "(z", 1, 2)


@pytest.mark.parametrize(
    ("typed", "rest", "label", "start", "stop"),
    [
        ("local(ele", "", "element", -3, 0),
        ('local(element, message="at', '")', '"attention"', -3, 1),
        ('local(element, message="', ", depth=2)", '"attention"', -1, 0),
    ],
)
async def test_completion_replaces_what_is_half_typed(client, typed, rest, label, start, stop):
    text = MUTAG.replace("pool(colours, over=atoms)", f" {typed}{rest}")
    needle = f"=  {typed}"
    document, _ = await opened(client, text)
    asked = types.CompletionParams(document, at(text, needle, len(needle)))
    items = {item.label: item for item in await client.text_document_completion_async(asked)}
    replaced = over(text, needle, len(needle) + start, len(needle) + stop)
    assert items[label].text_edit == types.TextEdit(replaced, label)


async def test_formatting(client):
    async def edits(text):
        document, _ = await opened(client, text)
        asked = types.DocumentFormattingParams(document, types.FormattingOptions(8, False))
        return await client.text_document_formatting_async(asked)

    text = MUTAG.replace(" = ", "=") + "# 😀"
    (edit,) = await edits(text)
    assert edit.new_text == MUTAG + "# 😀\n"
    assert edit.range == types.Range(types.Position(0, 0), at(text, "😀", 1))
    assert not await edits(MUTAG)
    assert await edits(MUTAG.replace(")", "")) is None
