"""Run the snippets and example plugins of release 0.5.0's manual, which are frozen in manual-0.5.0/.

A snippet's id is `page:index`. Each snippet is run, planned (YAML), parsed (queries) or listed in `EXCLUDED_SNIPPETS`.
`openworld run` runs its jobs in this process, and reads small settings from a config.yaml in the working directory.
"""

import importlib
import json
import re
import shlex
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import yaml
from helpers.builders import QUICK_CALIBRATED, QUICK_CONFIG, ROOT, invoke_cli, make_plan, run_jobs
from helpers.snippets import (
    EXPLAINED_ANSWER_PATTERN,
    HETIONET_EDGES,
    PRESET_DIRECTORY,
    assert_exported_model_matches_results,
    build_workflow_config,
    list_queries,
    parse_snippets,
    run_doc_snippets,
    serve_hetionet_files,
    split_commands,
)

import openworld
from openworld.errors import OpenWorldError
from openworld.logic.parser import parse_question
from openworld.utils.mappings import deep_merge

MANUAL_DIRECTORY = Path(__file__).with_name("manual-0.5.0")
SNIPPETS = {
    f"{path.stem}:{index}": snippet
    for path in sorted(MANUAL_DIRECTORY.glob("*.md"))
    for index, snippet in enumerate(parse_snippets(path.read_text()))
}
EXCLUDED_SNIPPETS = {
    "architecture:0": "a diagram",
    "asking:3": "sample output",
    "clusters:0": "needs a Slurm cluster",
    "clusters:1": "needs a Slurm cluster",
    "paths:1": "a benchmark script that downloads data sets",
    "paths:2": "a benchmark script that downloads a data set",
    "paths:4": "downloads data sets, pretrains on them and overwrites the packaged weights",
    "report:1": "a LaTeX fragment",
    "report:2": "a fragment of a settings class",
    "report:3": "starts MLflow's server, which does not exit",
    "results:0": "downloads FB15k-237 and trains on it",
    **{f"tutorial:{index}": "sample output" for index in (2, 4, 6, 8, 11)},
}
# These are single commands of snippets whose other commands run.
EXCLUDED_COMMANDS = {
    "make setup": "installs packages",
    "make run": "installs packages, then trains 18 methods",
    "make test": "installs packages, then runs this test suite",
    "openworld run --configfile codex-s": "downloads CoDEx-S and trains on it",
    "openworld run --configfile fb15k237-balanced": "downloads FB15k-237 and trains for hours",
}
# The snippets of a group run in one test, in this order.
SNIPPET_GROUPS = {
    "tutorial": [f"tutorial:{index}" for index in (0, 1, 3, 5, 7, 9, 10, 12, 13, 14)],
    "asking": ["asking:0", "asking:1", "asking:2", "asking:4", "asking:5"],
    "graph_file": ["README:0", "paths:0"],
    "default_run": ["installing:0", "search:2"],
    "balanced_run": ["protocols:0"],
    "method_override": ["configuration:0", "outside-scores:0", "outside-scores:1"],
    "seeds": ["report:0"],
    "prune": ["clusters:2"],
    "api": ["api:0", "api:1", "api:2"],
    "subqueries": ["methods:2"],
    "class_definitions": [f"adding-a-method:{index}" for index in (1, 2, 3, 6)],
    "snakemake_module": ["installing:1"],
    "check": ["graphs:1"],
    "queries": ["queries:0", "queries:1", "queries:2", "architecture:1"],
}
YAML_SNIPPET_IDS = [snippet_id for snippet_id, snippet in SNIPPETS.items() if snippet.language == "yaml"]
# The config that a YAML snippet extends, where the text around it names one.
BASE_CONFIGS = {
    "cases:0": {"datasets": ["hetionet"]},
    "cases:1": yaml.safe_load((PRESET_DIRECTORY / "hetionet.yaml").read_text()),
    "graphs:2": {"datasets": ["dbpedia"]},
}
# Planning time grows with the number of methods, so one replaces the default list and those of the presets.
PLANNING_OVERLAY = {"methods": ["qto"]}
# Planning hashes these input files of the YAML snippets, and does not parse them.
PLACEHOLDER_FILES = [
    "my/edges.csv",
    "my/more.jsonl.gz",
    "my/nodes.tsv",
    "entities.npy",
    "relations.npy",
    "entity_to_id.tsv.gz",
    "relation_to_id.tsv.gz",
    "hetionet/edges-core8.tsv",
    "hetionet/hetionet-v1.0-nodes.tsv",
    "mappingbased-objects_lang=en.ttl.bz2",
    "labels_lang=en.ttl.bz2",
    "instance-types_lang=en_specific.ttl.bz2",
    "last-year.tsv",
    "this-year.tsv",
]
DOCUMENTED_IMPORTS = {
    "openworld": [
        *("read_graph", "split_graph", "sample_queries", "train_predictor", "train_method", "evaluate"),
        *("load", "from_graph", "OpenWorldError", "SNAKEFILE"),
    ],
    "openworld.graph.knowledge_graph": ["KnowledgeGraph", "TRAIN", "VALID"],
    "openworld.graph.adjacency": ["Adjacency"],
    "openworld.logic.parser": ["parse_question", "parse_shape"],
    "openworld.queries.batch": ["QueryBatch"],
    "openworld.stages.method": ["load_method"],
    "openworld.methods.base": ["Context", "Method"],
    "openworld.methods.embedding": ["EmbeddingMethod"],
    "openworld.methods.pairwise": ["pairwise"],
    "openworld.methods.search.base": ["SearchMethod"],
    "openworld.methods.search.settings": ["SolverSettings"],
    "openworld.methods.settings": ["MarginSettings", "TrainingSettings", "EmbeddingSettings", "UsesPredictor"],
    "openworld.methods.tree_executor": ["TreeMethod", "FuzzySetMethod"],
    "openworld.methods.subqueries": ["SubqueryStore"],
    "openworld.predictors.base": ["LinkPredictor"],
    "openworld.predictors.layers": ["table", "uniform_table", "perceptron", "OperandAttention"],
    "openworld.predictors.settings": ["TrainedPredictorSettings"],
}
SMALL_TRAINING = {"steps": 20, "validations": 2, "batch_size": 64}
SMALL_CONFIG = QUICK_CONFIG | {
    "methods": ["popularity", "qto"],
    "settings": {
        "gqe": SMALL_TRAINING | {"dim": 8},
        "betae": SMALL_TRAINING | {"dim": 8, "hidden": 16},
        "qto": {"tune": False},
        "calibrated": QUICK_CALIBRATED,
    },
}
DATASET_DIRECTORY = Path("results/default/umls")


@pytest.fixture(autouse=True)
def checkout(working_directory, monkeypatch):
    """Copy the files that the manual reads from a checkout, and fail the test on any host name lookup."""
    shutil.copytree(ROOT / "data/umls", "data/umls")
    shutil.copytree(MANUAL_DIRECTORY / "examples", "docs/examples")
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *_, **__: pytest.fail(f"unexpected lookup of {host}"))


def get_snippets(group):
    return [SNIPPETS[snippet_id] for snippet_id in SNIPPET_GROUPS[group]]


def run_group(group, **options):
    return run_doc_snippets(get_snippets(group), skipped_commands=list(map(shlex.split, EXCLUDED_COMMANDS)), **options)


def write_small_config(**overrides):
    Path("config.yaml").write_text(yaml.safe_dump(deep_merge(SMALL_CONFIG, overrides)))


def read_result(label, file_name):
    return json.loads((DATASET_DIRECTORY / label / "seed0" / file_name).read_text())


def read_mrr(label):
    return read_result(label, "metrics.json")["test"]["1p"]["mrr"]


def read_experiment_config():
    return json.loads(Path("results/default/experiment.json").read_text())["config"]


def list_evaluated_methods():
    return {path.parts[-3] for path in DATASET_DIRECTORY.glob("*/seed0/metrics.json")}


def test_every_snippet_is_either_tested_or_excluded():
    tested_ids = {snippet_id for group in SNIPPET_GROUPS.values() for snippet_id in group} | set(YAML_SNIPPET_IDS)
    assert sorted([*tested_ids, *EXCLUDED_SNIPPETS]) == sorted(SNIPPETS)


@pytest.mark.parametrize("module_name", DOCUMENTED_IMPORTS)
def test_documented_names_are_importable(module_name):
    module = importlib.import_module(module_name)
    assert [name for name in DOCUMENTED_IMPORTS[module_name] if not hasattr(module, name)] == []


@pytest.mark.parametrize("snippet_id", YAML_SNIPPET_IDS)
def test_yaml_snippet_is_planned(snippet_id):
    for path in map(Path, PLACEHOLDER_FILES):
        path.parent.mkdir(exist_ok=True)
        path.write_text(path.name)
    base_config = BASE_CONFIGS.get(snippet_id, {}) | PLANNING_OVERLAY
    assert_config_is_planned(deep_merge(base_config, yaml.safe_load(SNIPPETS[snippet_id].text)))


def assert_config_is_planned(config):
    plan = make_plan(config)
    assert list(plan.record["datasets"]) == config.get("datasets", ["umls"])
    assert "evaluate" in {job.stage for job in plan.jobs.values()}
    assert plan.record["config"]["methods"] == config["methods"]


def test_excluded_workflow_commands_are_planned():
    scripts = [SNIPPETS[key].text for key in EXCLUDED_SNIPPETS if SNIPPETS[key].language in ("sh", "console")]
    commands = split_commands("\n".join([*scripts, *EXCLUDED_COMMANDS]))
    workflow_arguments = [command[2:] for command in commands if command[:2] == ["openworld", "run"]]
    assert len(workflow_arguments) == 6
    for arguments in workflow_arguments:
        assert_config_is_planned(build_workflow_config(arguments) | PLANNING_OVERLAY)
    assert (PRESET_DIRECTORY.parent / "profiles/slurm/config.yaml").is_file()


def test_query_snippets_parse():
    queries = list_queries(get_snippets("queries"))
    assert len(queries) == 11
    for query in queries:
        assert parse_question(query).names.relations


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_tutorial_and_asking_snippets_produce_explained_candidates(tmp_path_factory):
    write_small_config()
    with serve_hetionet_files(tmp_path_factory.mktemp("server")) as server_url:
        tutorial = run_group("tutorial", server_url=server_url, config_path="drugs.yaml")
    assert Path("hetionet/edges-core8.tsv").read_text() == HETIONET_EDGES
    assert re.search(EXPLAINED_ANSWER_PATTERN, tutorial.stdout)
    assert re.search(r"compound c\d+", Path("candidates.html").read_text())
    assert "#  calibrated  status" in tutorial.stdout
    assert set(tutorial.variables["candidates"].key.str.partition("::")[0]) == {"Compound"}
    assert not tutorial.variables["candidates"].known.any()
    asking = run_group("asking")
    assert_exported_model_matches_results()
    assert asking.variables["model"].ask("CtD(Compound::new, asthma)").known[0]


def test_ask_commands_predict_answers_from_graph_file():
    assert len(re.findall(r"^ *\d+ +\S+ +predicted ", run_group("graph_file").stdout, re.M)) == 20


@pytest.mark.slow
def test_default_run_is_queried_from_shell_and_python(capsys):
    write_small_config(methods=["calibrated"], settings={"calibrated": {"paths": None}})
    assert re.search(r"# +calibrated +status", run_group("default_run").stdout)
    assert capsys.readouterr().out.count("{'d': ") == 10


def test_config_option_selects_balanced_protocol():
    write_small_config(methods=["popularity"])
    run_group("balanced_run")
    assert read_experiment_config()["queries"]["protocol"] == "balanced"
    assert list_evaluated_methods() == {"popularity"}


@pytest.mark.slow
def test_external_scores_are_reported_with_selected_methods():
    write_small_config()
    run_group("method_override")
    assert set(pd.read_csv("reports/default/metrics.csv").method) >= {"gqe", "qto", "commonest"}
    assert read_experiment_config()["methods"] == ["gqe", "qto"]


@pytest.mark.slow
def test_three_seeds_are_reported_and_then_pruned():
    write_small_config(queries={"shapes": ["1p"]})
    run_group("seeds")
    assert set(pd.read_csv("reports/default/metrics.csv").query("method == 'qto'").seed) == {0, 1, 2}
    run_jobs(build_workflow_config([]))
    paths_before = set(Path("results/.store").rglob("*.safetensors"))
    run_group("prune")
    assert set() < set(Path("results/.store").rglob("*.safetensors")) < paths_before


def test_api_snippets_train_and_evaluate_method():
    variables = run_group("api").variables
    assert variables["table"].loc["1p", "mrr"] > variables["chance"].loc["1p", "mrr"] + 0.1
    edge_counts = [len(variables[name].context.edges.triples()) for name in ("method", "informed")]
    assert edge_counts[0] < edge_counts[1]


def test_subquery_snippet_scores_as_method_does(umls):
    queries = {split: openworld.sample_queries(umls, split, ["2p", "2i"], 20) for split in ("train", "valid")}
    method = openworld.train_method(umls, "gqe", SMALL_CONFIG["settings"]["gqe"], queries=queries)
    variables = run_group("subqueries", variables={"method": method}).variables
    assert variables["scores"][0].tolist() == pytest.approx(
        method.score(variables["larger_batch"])[0].tolist(), abs=1e-5
    )
    assert Path("subqueries.safetensors").is_file()


def test_class_snippets_extend_documented_base_classes():
    variables = {"__name__": __name__, "Path": Path}
    for module_name, names in DOCUMENTED_IMPORTS.items():
        variables |= {name: getattr(importlib.import_module(module_name), name) for name in names}
    variables["FuzzyGNNSettings"] = variables["TrainingSettings"]
    variables = run_group("class_definitions", variables=variables).variables
    assert variables["ConE"].settings_type().inside_weight == 0.02
    assert variables["MySettings"](descriptions="data/umls/all.tsv").descriptions == Path("data/umls/all.tsv")
    # Each member that a snippet overrides must still exist in its base class.
    for name in ("project", "takes_new_facts", "takes_new_entities"):
        assert hasattr(variables["FuzzySetMethod"], name)
    assert hasattr(variables["Method"], "initialise")


def test_snakemake_module_snippet_plans_its_jobs():
    (snippet,) = get_snippets("snakemake_module")
    Path("Snakefile").write_text(snippet.text)
    command = [sys.executable, "-m", "snakemake", "--cores", "1", "--dry-run"]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    output = process.stdout + process.stderr
    assert process.returncode == 0, output
    assert re.search(r"^openworld_evaluate +2$", output, re.M)
    assert "reports/mine/index.html" in output


def test_check_snippet_fails_until_threshold_is_set():
    (snippet,) = get_snippets("check")
    lines = snippet.text.splitlines()
    _, *arguments = shlex.split(lines[0].removeprefix("$ "))
    trees = ["oak", "ash", "elm", "fir", "alder"]
    rows = [f"{head}\tshades\t{tail}\t0.9\n" for head in trees for tail in trees[:2] if head != tail]
    Path("scored.tsv").write_text("".join(rows + [line.strip().replace(" | ", "\t") + "\n" for line in lines[2:5]]))
    with pytest.raises(OpenWorldError, match="at_least"):
        invoke_cli(*arguments)
    summary = json.loads(invoke_cli(*arguments, *shlex.split(lines[-1])[-2:], "--json"))
    assert summary["triples"] == len(rows)


@pytest.mark.slow
def test_cone_plugin_is_trained():
    config = deep_merge(SMALL_CONFIG, yaml.safe_load(SNIPPETS["adding-a-method:0"].text))
    run_jobs(deep_merge(config, {"settings": {"cone": SMALL_TRAINING | {"steps": 60}}}))
    history = read_result("cone", "history.json")["history"]
    assert history[-1]["loss"] < history[0]["loss"]
    assert list_evaluated_methods() == {"popularity", "betae", "cone"}
    assert set(read_result("cone", "metrics.json")["test"]) >= {"1p", "2p", "2in"}


def test_fuzzy_gnn_plugin_is_trained_and_queried():
    plugin = "docs/examples/fuzzy_gnn.py"
    run_jobs(QUICK_CONFIG | {"plugins": [plugin], "methods": ["fuzzy-gnn"], "settings": {"fuzzy-gnn": {"steps": 30}}})
    history = read_result("fuzzy-gnn", "history.json")["history"]
    assert history[-1]["loss"] < 0.7 * history[0]["loss"]
    assert openworld.load(method="fuzzy-gnn", plugin=plugin).ask("?y : causes(virus, ?y)").known.iloc[0]


@pytest.mark.slow
def test_hole_plugin_outperforms_popularity_in_search_methods():
    config = deep_merge(SMALL_CONFIG | {"predictors": {}}, yaml.safe_load(SNIPPETS["adding-a-method:4"].text))
    overrides = {"methods": ["popularity", *config["methods"]], "predictors": {"hole": {"steps": 150}}}
    run_jobs(deep_merge(config, overrides))
    assert [path.name for path in (DATASET_DIRECTORY / "predictors").iterdir()] == ["hole"]
    assert min(read_mrr("qto"), read_mrr("calibrated")) > read_mrr("popularity") + 0.1
