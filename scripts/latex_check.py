"""Compile a report's LaTeX tables with pdflatex, and check that each fits the page of a plain article.

    python scripts/latex_check.py runs/NAME/version_0/tables

It needs a TeX installation with booktabs, so it is outside CI. The series, with a row for each date, are left out.
"""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

SERIES = {"daily_ic", "long_short", "strategy"}
# Measures each table in a box, writes its size beside the page's to the log, and then prints it.
PREAMBLE = r"""\documentclass{article}
\usepackage{booktabs}
\newsavebox{\measured}
\newcommand{\checked}[1]{\sbox{\measured}{\input{#1}}%
\typeout{SIZE #1 \the\wd\measured\space\the\textwidth\space
\the\dimexpr\ht\measured+\dp\measured\relax\space\the\textheight}%
\begin{table}[p]\centering\input{#1}\caption{\detokenize{#1}}\end{table}\clearpage}
"""


def compile_tables(tables: list[Path], folder: Path) -> str:
    """Returns what pdflatex printed."""
    for table in tables:
        shutil.copy(table, folder)
    body = "\n".join(rf"\checked{{{table.stem}}}" for table in tables)
    (folder / "paper.tex").write_text(f"{PREAMBLE}\\begin{{document}}\n{body}\n\\end{{document}}\n", encoding="utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "paper.tex"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    if done.returncode:
        sys.exit(done.stdout[-2000:])
    return done.stdout


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", type=Path, help="a report's tables/ folder")
    parser.add_argument("--pdf", type=Path, help="keep the compiled tables in this file")
    args = parser.parse_args()
    tables = [path for path in sorted(args.tables.glob("*.tex")) if path.stem not in SERIES]
    if not tables:
        sys.exit(f"{args.tables} holds no table.")
    with tempfile.TemporaryDirectory() as scratch:
        log = compile_tables(tables, Path(scratch))
        if args.pdf:
            shutil.copy(Path(scratch, "paper.pdf"), args.pdf)

    fitting = 0
    for name, sizes in re.findall(r"^SIZE (\S+) (.*)$", log, re.MULTILINE):
        width, page_width, height, page_height = map(float, re.findall(r"[\d.]+", sizes))
        fits = width <= page_width and height <= page_height
        fitting += fits
        verdict = "fits" if fits else "TOO LARGE"
        print(f"{name:20}{width:4.0f} of {page_width:.0f} wide,{height:5.0f} of {page_height:.0f} high: {verdict}")
    return int(fitting < len(tables))


if __name__ == "__main__":
    sys.exit(main())
