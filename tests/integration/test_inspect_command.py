from helpers.builders import run_cli_subprocess


def test_inspect_prints_normal_forms_and_supporting_methods(tmp_path):
    exit_code, output = run_cli_subprocess(
        "inspect",
        '?y : (won(?m, oscar) | won(?m, "Golden Globe")) & directed(?y, ?m) & !born_in(?y, usa)',
        cwd=tmp_path,
    )
    assert exit_code == 0
    for expected_text in (
        "tree-form and EFO",
        "Query graph 2",
        "complement",
        "difference",
        "projection directed (inverse)",
    ):
        assert expected_text in output
    methods = output.splitlines()[-1].split()
    assert "betae" in methods
    assert "gqe" not in methods


def test_inspect_reports_syntax_error_without_traceback(tmp_path):
    exit_code, output = run_cli_subprocess("inspect", "?y : r(a ?y)", cwd=tmp_path)
    assert (exit_code, output.count("\n")) == (1, 3)
