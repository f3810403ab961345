"""Compiles exported LaTeX with the preamble that the manual gives."""

import re
import shutil
import subprocess

import pytest

requires_latex = pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex, with booktabs")


def compile_latex(pages, directory, figure_directory=".", options=""):
    """Compile `pages`, each a LaTeX snippet, into `directory`/paper.pdf as an `article`, and return the log."""
    lines = [rf"\documentclass[{options}]{{article}}\usepackage{{booktabs,graphicx}}"]
    lines += [rf"\graphicspath{{{{{figure_directory}/}}}}", r"\begin{document}"]
    lines += [*(f"{page}\n\\clearpage" for page in pages), r"\end{document}"]
    (directory / "paper.tex").write_text("\n".join(lines))
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "-no-shell-escape", "paper.tex"]
    process = subprocess.run(command, cwd=directory, capture_output=True, text=True, errors="replace", check=False)
    assert process.returncode == 0, process.stdout[-2000:]
    return (directory / "paper.log").read_text(errors="replace")


def find_layout_warnings(log):
    """Return the lines of `log` that report content wider or taller than the page."""
    return re.findall(r"Overfull .*|Float too large.*", log)
