"""Does what a page of the docs says, in the current folder and in this process."""

import re
import shlex
from pathlib import Path

from typer.testing import CliRunner

from gdldsl import GdlError
from gdldsl.cli.app import app


def gdlc(command):
    """The exit code and all that is printed."""
    program, *arguments = shlex.split(command)
    assert program == "gdlc"
    try:
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    except GdlError as failure:
        return 2, str(failure)
    return result.exit_code, result.output


def follow(text, names):
    """Saves files, applies diffs, runs Python in `names`, and yields each command's result."""
    for language, code in re.findall(r"```(\w+)\n(.*?)```", text, re.S):
        if language == "gdl":
            Path(f"{code.split()[1].lower()}.gdl").write_text(code)
        elif language == "csv":
            Path("data.csv").write_text(code)
        elif language == "diff":
            (path,) = Path().glob("*.gdl")
            lines = code.splitlines(keepends=True)
            old, new = ("".join(line[1:] for line in lines if line[0] != s) for s in "+-")
            assert path.read_text().count(old) == 1
            path.write_text(path.read_text().replace(old, new))
        elif language == "python":
            exec(code, names)
        else:
            assert language == "sh"
            yield from map(gdlc, code.splitlines())
