"""The manual says what is so: its links lead somewhere, its tables are filled, and it lists all that is public."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.__main__ import BLOCK, arguments_of, commands_in, write_tables
from tests.manual import surface

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_manual_builds_as_a_site_whose_links_all_lead_somewhere(tmp_path):
    build = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    done = subprocess.run(build, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]+)#?([^)]*)\)", (ROOT / "README.md").read_text()):
        assert (ROOT / path).exists(), path
        assert not anchor or f'id="{anchor}"' in (tmp_path / f"{Path(path).stem}.html").read_text(), anchor


def test_the_reference_lists_exactly_what_is_public():
    """Whatever this adds must be kept for good, and nothing may be taken away. See docs/contributing.md."""
    assert surface.LIST.search(surface.PAGE.read_text())[0] == surface.listing()


def test_every_benchmark_has_its_table_in_the_manual():
    programs = {file.stem for file in (ROOT / "benchmarks").glob("[a-z]*.py") if "__main__" in file.read_text()}
    # One is no measure of the product: it chose the settings of the paper's learners.
    assert {command.split()[0] for _, command in commands_in(ROOT / "docs")} == programs - {"straggler_learners"}
    assert all("|" in block["tables"] for page in PAGES for block in BLOCK.finditer(page.read_text()))


@pytest.mark.slow
def test_every_benchmark_still_finds_what_it_imports():
    modules = ", ".join({f"benchmarks.{command.split()[0]}" for _, command in commands_in(ROOT / "docs")})
    subprocess.run([sys.executable, "-c", f"import {modules}"], cwd=ROOT, check=True)


def test_a_benchmark_rewrites_only_its_own_table(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "a\n<!-- benchmark: one DATA/{x,y}.gz -->\nold\n<!-- end -->\n<!-- benchmark: two -->\nkept\n<!-- end -->"
    )
    write_tables(page, "one DATA/{x,y}.gz", "| \\1 |\n")
    assert [block["tables"] for block in BLOCK.finditer(page.read_text())] == ["\n| \\1 |\n\n", "kept\n"]
    (tmp_path / "x.gz").touch()
    assert arguments_of("one DATA/{x,x}.gz -n 2", tmp_path) == ["one", *[str(tmp_path / "x.gz")] * 2, "-n", "2"]
    with pytest.raises(FileNotFoundError, match=r"DATA/y\.gz"):
        arguments_of("one DATA/{x,y}.gz", tmp_path)
