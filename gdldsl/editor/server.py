"""The language server. It turns the protocol's positions and messages into the editor's own."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version

from lsprotocol import types
from pygls.lsp.server import LanguageServer

from gdldsl.diagnostics import Code, Diagnostic, GdlError, Span
from gdldsl.editor.completion import Suggestion, complete
from gdldsl.editor.document import PATH, Document
from gdldsl.editor.formatter import format_text
from gdldsl.editor.hover import declaration_at, hover
from gdldsl.editor.outline import Place, Position
from gdldsl.editor.reference import Entry
from gdldsl.editor.starting import STARTERS, starter

# Long enough to read the edits that queued up behind a slow analysis, and skip all but the last.
SETTLING_SECONDS = 0.005
# If lowering takes longer, what analysis found is sent ahead.
LOWERING_SECONDS = 0.05
Kind = types.CompletionItemKind
KINDS = {
    "keyword": Kind.Keyword,
    "call": Kind.Function,
    "type": Kind.Class,
    "parameter": Kind.Property,
    "value": Kind.EnumMember,
    "const": Kind.Constant,
    "domain": Kind.Module,
}
Located = types.HoverParams | types.DefinitionParams | types.CompletionParams


class Server(LanguageServer):
    def __init__(self) -> None:
        # Whole texts, since pygls would apply an edit by Python's lines, which also end at U+2028.
        super().__init__("gdlc", version("gdldsl"), types.TextDocumentSyncKind.Full)
        self.documents: dict[str, Document] = {}
        self.pending: dict[str, asyncio.Task[None]] = {}
        self.lowering = ThreadPoolExecutor(max_workers=1)

    def document(self, uri: str) -> Document:
        text = self.workspace.get_text_document(uri).source
        if uri not in self.documents or self.documents[uri].text != text:
            self.documents[uri] = Document(text)
        return self.documents[uri]

    def place(self, params: Located) -> tuple[Document, Place, Position]:
        document = self.document(params.text_document.uri)
        # The codec takes a column past a line's end to its last character, so give it the break.
        lines = [f"{line}\n" for line in document.lines]
        found = self.workspace.position_codec.position_from_client_units(lines, params.position)
        position = found.line, found.character
        return document, document.outline.place(position), position

    def range(self, document: Document, start: Position, end: Position) -> types.Range:
        codec = self.workspace.position_codec
        ends = (types.Position(*position) for position in (start, end))
        return types.Range(*(codec.position_to_client_units(document.lines, e) for e in ends))

    def cancel(self, uri: str) -> None:
        if uri in self.pending:
            self.pending.pop(uri).cancel()

    async def report(self, uri: str) -> None:
        """Publishes the diagnostics of the present text. The next edit cancels this."""
        await asyncio.sleep(SETTLING_SECONDS)
        document = self.document(uri)
        early = document.early_diagnostics
        if any(each.is_error for each in early):
            self._publish(uri, document, early)
            return
        job = asyncio.wrap_future(self.lowering.submit(lambda: document.derived.diagnostics))
        try:
            _, late = await asyncio.wait([job], timeout=LOWERING_SECONDS)
            if late:
                self._publish(uri, document, early)
            if await job != early or not late:
                self._publish(uri, document, job.result())
        finally:
            job.cancel()

    def _publish(self, uri: str, document: Document, diagnostics: Sequence[Diagnostic]) -> None:
        found = [self._diagnostic(uri, document, each) for each in diagnostics]
        edition = self.workspace.get_text_document(uri).version
        self.text_document_publish_diagnostics(types.PublishDiagnosticsParams(uri, found, edition))

    def _diagnostic(self, uri: str, document: Document, found: Diagnostic) -> types.Diagnostic:
        def covered(span: Span) -> types.Range:
            line, column = max(span.line - 1, 0), max(span.column - 1, 0)
            return self.range(document, (line, column), (line, column + span.length))

        severity = types.DiagnosticSeverity
        return types.Diagnostic(
            covered(found.span),
            found.message + f"\nhelp: {found.remedy}" * bool(found.remedy),
            severity=severity.Error if found.is_error else severity.Warning,
            code=found.code.value,
            source="gdlc",
            tags=[types.DiagnosticTag.Unnecessary] if found.code is Code.UNUSED else None,
            related_information=[
                types.DiagnosticRelatedInformation(types.Location(uri, covered(span)), note)
                for span, note in found.related
            ],
        )


server = Server()


def serve() -> None:
    # Pays for the imports and schemas now, so that no edit does.
    for kind in STARTERS:
        _ = Document(starter(kind)).derived
    server.start_io()


@server.feature(types.TEXT_DOCUMENT_DID_OPEN)
@server.feature(types.TEXT_DOCUMENT_DID_CHANGE)
def edited(params: types.DidOpenTextDocumentParams | types.DidChangeTextDocumentParams) -> None:
    uri = params.text_document.uri
    server.cancel(uri)
    server.pending[uri] = asyncio.create_task(server.report(uri))


@server.feature(types.TEXT_DOCUMENT_DID_CLOSE)
def closed(params: types.DidCloseTextDocumentParams) -> None:
    uri = params.text_document.uri
    server.cancel(uri)
    server.documents.pop(uri, None)
    server.text_document_publish_diagnostics(types.PublishDiagnosticsParams(uri, []))


@server.feature(types.TEXT_DOCUMENT_HOVER)
async def hovered(params: types.HoverParams) -> types.Hover | None:
    document, place, _ = server.place(params)
    entry = await asyncio.wrap_future(server.lowering.submit(hover, document, place))
    if entry is None or place.word is None:
        return None
    return types.Hover(_markdown(entry), server.range(document, place.word.start, place.word.end))


@server.feature(types.TEXT_DOCUMENT_DEFINITION)
def definition(params: types.DefinitionParams) -> types.Location | None:
    document, place, _ = server.place(params)
    declared = declaration_at(document.outline, place)
    if declared is None:
        return None
    name = declared.words[1]
    return types.Location(params.text_document.uri, server.range(document, name.start, name.end))


@server.feature(
    types.TEXT_DOCUMENT_COMPLETION, types.CompletionOptions(trigger_characters=["(", "=", '"'])
)
def completion(params: types.CompletionParams) -> list[types.CompletionItem]:
    document, place, position = server.place(params)
    start = end = position
    if word := place.word:
        # An editor may have closed the quotes already. If not, the string runs to the line's end.
        is_closed = word.kind == "string" and word.text[1:].endswith('"')
        start, end = word.start, word.end if is_closed else position
    replaced = server.range(document, start, end)
    suggestions = complete(document.outline, place)
    return [_item(each, rank, replaced) for rank, each in enumerate(suggestions)]


@server.feature(types.TEXT_DOCUMENT_FORMATTING)
def formatting(params: types.DocumentFormattingParams) -> list[types.TextEdit] | None:
    document = server.document(params.text_document.uri)
    try:
        formatted = format_text(document.text, PATH)
    except GdlError:
        return None  # the diagnostics say why
    whole = server.range(document, (0, 0), (len(document.lines) - 1, len(document.lines[-1])))
    return [types.TextEdit(whole, formatted)] if formatted != document.text else []


def _item(suggestion: Suggestion, rank: int, replaced: types.Range) -> types.CompletionItem:
    text, kind, (code, prose) = suggestion
    return types.CompletionItem(
        text,
        kind=KINDS.get(kind, Kind.Variable),
        detail=code,
        documentation=types.MarkupContent(types.MarkupKind.Markdown, prose) if prose else None,
        sort_text=f"{rank:05}",
        text_edit=types.TextEdit(replaced, text),
    )


def _markdown(entry: Entry) -> types.MarkupContent:
    # The code is one line that starts with a word, so no backticks in it can end the block.
    text = f"```gdl\n{entry.code}\n```\n\n{entry.prose}"
    return types.MarkupContent(types.MarkupKind.Markdown, text.strip())
