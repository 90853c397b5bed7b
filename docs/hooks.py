"""For MkDocs: write each command's help into the reference."""

import os

from tether.cli.parser import build_parser

MARK = "<!-- each command's help -->"


def on_page_markdown(markdown: str, **_: object) -> str:
    os.environ["COLUMNS"], os.environ["NO_COLOR"] = "88", "1"
    (commands,) = (x.choices for x in build_parser()._actions if x.dest == "command")
    parts = (f"## {name}\n\n```text\n{x.format_help()}```\n" for name, x in commands.items())
    return markdown.replace(MARK, "\n".join(parts))
