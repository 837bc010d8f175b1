"""Run the benchmarks that the docs name, and write their tables into the docs.

A page marks each table with `<!-- benchmark: NAME ARGUMENTS -->` and `<!-- end -->`. They run one at a time, which
takes over three hours, and the machine should be quiet.
"""

import argparse
import re
import shlex
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^<!-- benchmark: (?P<command>.+?) -->\n(?P<tables>(?s:.*?))^<!-- end -->$", re.MULTILINE)


def commands_in(docs: Path) -> list[tuple[Path, str]]:
    return [
        (page, block["command"]) for page in sorted(docs.glob("*.md")) for block in BLOCK.finditer(page.read_text())
    ]


def arguments_of(command: str, data: Path | None) -> list[str]:
    """`DATA/logs/{a,b}.gz` stands for two files in the data folder."""
    arguments = []
    for word in shlex.split(command):
        before, choices, after = re.fullmatch(r"([^{]*)(?:\{(.*)\})?(.*)", word).groups(default="")
        arguments += [before + choice + after for choice in choices.split(",")]
    paths = {word: data and data / word.removeprefix("DATA/") for word in arguments if word.startswith("DATA/")}
    if missing := [word for word, path in paths.items() if not (path and path.exists())]:
        raise FileNotFoundError(f"it needs {missing[0]}; --data names the folder that DATA stands for")
    return [str(paths.get(word, word)) for word in arguments]


def write_tables(page: Path, command: str, tables: str) -> None:
    fresh = f"<!-- benchmark: {command} -->\n\n{tables.strip()}\n\n<!-- end -->"
    page.write_text(BLOCK.sub(lambda block: fresh if block["command"] == command else block[0], page.read_text()))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="only these benchmarks")
    parser.add_argument("--data", type=Path, help="the folder of real logs and traces; see docs/contributing.md")
    parser.add_argument("--docs", type=Path, default=ROOT / "docs", help="the folder of pages to rewrite")
    parser.add_argument("--list", action="store_true", help="only list them")
    options = parser.parse_args()
    found = commands_in(options.docs)
    if unknown := set(options.names) - {command.split()[0] for _, command in found}:
        parser.error(f"no page shows the benchmark {min(unknown)}")
    failures = []
    for page, command in found:
        if options.names and command.split()[0] not in options.names:
            continue
        print(f"{page.name}: {command}", flush=True)
        if options.list:
            continue
        try:
            name, *arguments = arguments_of(command, options.data and options.data.resolve())
            run = [sys.executable, "-m", f"benchmarks.{name}", *arguments]
            tables = subprocess.run(run, stdout=subprocess.PIPE, text=True, cwd=ROOT, check=True).stdout
        except (FileNotFoundError, subprocess.CalledProcessError) as error:
            failures.append(f"{command.split()[0]} was not measured: {error}")
        else:
            print(tables, flush=True)
            write_tables(page, command, tables)
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
