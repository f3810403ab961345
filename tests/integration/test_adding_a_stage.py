"""The architecture page's new stage runs after its module and one table entry are added to a copy of the package."""

import os
import re
import shutil

from helpers.builders import ROOT, run_cli_subprocess


def test_documented_stage_needs_one_module_and_one_table_entry(tmp_path):
    page = (ROOT / "docs/concepts/architecture.md").read_text()
    module, entry = re.findall(r"```python\n(.*?)```", page, re.S)
    checkout, project = tmp_path / "checkout", tmp_path / "project"
    for name in ("src", "workflow", "data"):
        shutil.copytree(ROOT / name, checkout / name)
    shutil.copy(ROOT / "Snakefile", checkout)
    (checkout / "src/openworld/stages/edge_count.py").write_text(module)
    table = checkout / "src/openworld/pipeline/stage_table.py"
    table.write_text(table.read_text().replace("for spec in (\n", f"for spec in (\n{entry},\n"))

    project.mkdir()
    target, environment = (
        "results/default/umls/edge_count/edge_count.txt",
        os.environ | {"PYTHONPATH": str(checkout / "src")},
    )
    status, output = run_cli_subprocess("run", target, "--config", "methods=[popularity]", cwd=project, env=environment)
    assert status == 0, output
    assert (project / target).read_text() == str(len((ROOT / "data/umls/all.tsv").read_text().splitlines()))
