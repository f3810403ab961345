import subprocess
import sys


def test_planning_imports_neither_torch_nor_mlflow():
    code = (
        "import sys; from openworld.config.experiment import parse_experiment;"
        "from openworld.pipeline import plan, workflow_hooks;"
        "plan.Plan(parse_experiment({})).record; print({'torch', 'mlflow', 'numba', 'pandas'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "set()\n"
