"""What a researcher brings: a method, a link predictor, or embeddings that were trained elsewhere."""

import gzip
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers.builders import QUICK_CALIBRATED, QUICK_CONFIG, ROOT, find_job, make_plan, run_jobs

import openworld
from openworld.errors import OpenWorldError
from openworld.graph.knowledge_graph import TRAIN
from openworld.methods.base import Method
from openworld.methods.registry import load_method_registry
from openworld.methods.settings import TrainingSettings
from openworld.pipeline.runner import run_job
from openworld.queries.engine import compute_dense_answers
from openworld.queries.query_set import QuerySet
from openworld.utils.serialization import read_json

DATASET = Path("results/default/umls")
START = """
from pathlib import Path
import torch
from openworld.methods.base import Method
from openworld.methods.settings import TrainingSettings
from openworld.predictors.base import LinkPredictor
from openworld.settings import Settings

class Plain(Method):
    @classmethod
    def supports(cls, formula):
        return True
    def score_all(self, batch):
        return self.bias.expand(len(batch), -1)
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read_mrr(label, shape="1p"):
    return read_json(DATASET / label / "seed0/metrics.json")["test"][shape]["mrr"]


def test_guides_graph_model_is_trained_and_takes_validation_edges():
    config = QUICK_CONFIG | {
        "plugins": [shutil.copy(ROOT / "docs/examples/fuzzy_gnn.py", "gnn.py")],
        "observed": "train+valid",
    }
    short = {"method": "fuzzy-gnn", "steps": 1, "validations": 1}
    run_jobs(config | {"methods": ["fuzzy-gnn", "short"], "settings": {"fuzzy-gnn": {"steps": 30}, "short": short}})
    history = read_json(DATASET / "fuzzy-gnn/seed0/history.json")["history"]
    assert history[-1]["loss"] < 0.7 * history[0]["loss"]
    assert read_mrr("fuzzy-gnn") > read_mrr("short") + 0.1
    assert read_json(DATASET / "fuzzy-gnn/seed0/metrics.json")["observed"] == "train+valid"
    assert openworld.load(method="fuzzy-gnn", plugin="gnn.py").ask("?y : causes(virus, ?y)").known.iloc[0]


def test_guides_predictor_serves_search_methods():
    plugin = shutil.copy(ROOT / "docs/examples/hole.py", "hole.py")
    settings = {name: {"predictor": "hole", "tune": False} for name in ("qto", "fit", "cqd-beam")}
    settings["calibrated"] = QUICK_CALIBRATED | {"predictor": "hole"}
    config = QUICK_CONFIG | {"plugins": [plugin], "predictors": {"hole": {"steps": 150}}, "settings": settings}
    run_jobs(config | {"methods": ["popularity", *settings]})
    assert [path.name for path in (DATASET / "predictors").iterdir()] == ["hole"]
    assert all(read_mrr(name) > read_mrr("popularity") + 0.1 for name in settings)
    assert len(openworld.load(plugin=plugin).ask("?y : causes(virus, ?d) & treats(?y, ?d)", explain=True)) > 0
    with pytest.raises(OpenWorldError, match=r"hole\.py"):
        openworld.load()


def test_loss_gets_whole_answer_sets_although_fewer_are_stored(umls):
    class Checking(Method):
        settings_type = TrainingSettings
        supports = classmethod(lambda cls, formula: True)

        def __init__(self, settings, context):
            super().__init__(settings, context)
            self.bias, self.largest = torch.nn.Parameter(torch.zeros(context.entity_count)), 0

        def score_all(self, batch):
            return self.bias.expand(len(batch), -1)

        def loss(self, batch, answers):
            queries = QuerySet("", batch.formula, batch.anchors.numpy(), batch.relations.numpy())
            assert np.array_equal(answers, compute_dense_answers(queries, umls.adjacency(TRAIN)))
            self.largest = max(self.largest, int(answers.sum(dim=1).max()))
            return (self.score(batch) - answers.float()).square().mean(dim=1)

    queries = {split: openworld.sample_queries(umls, split, ["2p"], 20, max_answers=2) for split in ("train", "valid")}
    method = openworld.train_method(umls, Checking, {"steps": 3}, queries=queries)
    assert method.largest > 2
    assert method.bias.abs().max() > 0


WEIGHTS = """
    def __init__(self, settings, context):
        super().__init__(settings, context)
        self.bias = torch.nn.Parameter(torch.randn(context.entity_count))
"""


@pytest.mark.parametrize(
    ("code", "config", "words"),
    [
        (f"class M(Plain):\n    name = 'm'\n    settings_type = TrainingSettings{WEIGHTS}", {}, "nothing to train by"),
        (f"class M(Plain):\n    name = 'm'{WEIGHTS}", {}, "m has weights, but nothing trains them"),
        ("class M(Plain):\n    name = 'm'\n    def loss(self, *given): ...", {}, "must inherit from TrainingSettings"),
        (
            f"class P(LinkPredictor):\n    name = 'p'\n    def tail_scores(self, *ids): ...{WEIGHTS}",
            {"methods": ["qto"], "settings": {"qto": {"predictor": "p"}}, "predictors": {}},
            "P has weights, but nothing trains them",
        ),
    ],
)
def test_weights_that_nothing_trains_are_rejected(code, config, words):
    Path("mine.py").write_text(START + code)
    with pytest.raises(OpenWorldError, match=words):
        run_jobs(QUICK_CONFIG | {"plugins": ["mine.py"], "methods": ["m"]} | config)


def test_plugin_has_files_and_modules_of_its_own():
    Path("code").mkdir()
    Path("code/reading.py").write_text("def words(path):\n    return path.read_text().split()\n")
    Path("code/listed.py").write_text(f"""{START}
import reading

class ListedSettings(Settings):
    favourites: Path

class Listed(Plain):
    name, settings_type = "listed", ListedSettings
    def __init__(self, settings, context):
        super().__init__(settings, context)
        self.register_buffer("bias", torch.zeros(context.entity_count))
    def initialise(self, entities, relations):
        self.bias[[entities.index(each) for each in reading.words(self.settings.favourites)]] = 1
""")
    config = QUICK_CONFIG | {
        "plugins": ["code/listed.py"],
        "methods": ["listed"],
        "settings": {"listed": {"favourites": "best.txt"}},
    }
    with pytest.raises(OpenWorldError, match=r"settings\.listed: there is no file best\.txt"):
        make_plan(config)
    for favourite in ("alga", "bird"):
        Path("best.txt").write_text(favourite)
        plan = run_jobs(config)
        Path("best.txt").rename("gone.txt")
        assert openworld.load(plugin="code/listed.py").ask("?y : isa(virus, ?y)", new=True).key[0] == favourite
    Path("gone.txt").rename("best.txt")
    shutil.rmtree((job := find_job(plan, "train listed")).directory)
    Path("code/reading.py").write_text("def words(path):\n    return []\n")
    assert find_job(make_plan(config), "train listed").key != job.key
    with pytest.raises(OpenWorldError, match="code has changed since the run began"):
        run_job(job.to_json(plan.last_edit))


def test_two_plugins_each_get_their_own_sibling():
    for name in ("first", "second"):
        Path(name).mkdir()
        Path(name, "naming.py").write_text(f"NAME = {name!r}")
        Path(name, "plugin.py").write_text(
            f"{START}import naming\nfrom .naming import NAME\nclass M(Plain):\n    name = NAME + naming.NAME"
        )
    assert {"firstfirst", "secondsecond"} <= set(
        load_method_registry([Path("first/plugin.py"), Path("second/plugin.py")])
    )


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("x = 1\nimport absent_library", r"mine\.py, line 2: ModuleNotFoundError: No module named 'absent_library'"),
        ("import broken_sibling", r"broken_sibling\.py, line 3: ZeroDivisionError"),
        ("x = 1\n\ndef f(:", r"mine\.py, line 3: SyntaxError"),
    ],
)
def test_import_error_names_its_line(code, words):
    Path("mine.py").write_text(code)
    Path("broken_sibling.py").write_text("\n\n1 / 0")
    with pytest.raises(OpenWorldError, match=words):
        make_plan({"plugins": ["mine.py"]})


# Each model's score of all (head, tail) pairs [h, t] for one relation, as PyKEEN defines it.
SCORES = {
    "complex": lambda e, r: np.einsum("hd,d,td->ht", e, r, e.conj()).real,
    "distmult": lambda e, r: np.einsum("hd,d,td->ht", e, r, e),
    "transe": lambda e, r: -np.abs(e[:, None] + r - e).sum(axis=2),
    "rotate": lambda e, r: -np.linalg.norm(e[:, None] * r - e, axis=2),
    "rescal": lambda e, r: e @ r @ e.T,
}


def write_embeddings(graph, model, *, inverses=False):
    """In another order than the graph's, with one entity more. Returns the settings, and the arrays by our ids."""
    rng = np.random.default_rng(0)
    keys = {"entity": [*graph.entities["key"].to_pylist(), "NA"], "relation": graph.relations["key"].to_pylist()}
    row_shapes = {"entity": (4,), "relation": (*([2] if inverses else []), *((4, 4) if model == "rescal" else (4,)))}
    arrays = {}
    for kind, names in keys.items():
        values = rng.normal(size=(len(names), *row_shapes[kind]))
        if model in ("complex", "rotate"):
            values = values + 1j * rng.normal(size=values.shape)
        arrays[kind] = values / np.abs(values) if (model, kind) == ("rotate", "relation") else values
        order = rng.permutation(len(names))
        stored = arrays[kind][order]
        np.save(f"{kind}.npy", np.concatenate(stored) if inverses and kind == "relation" else stored)
        with gzip.open(f"{kind}_to_id.tsv.gz", "wt") as file:
            file.write("id\tlabel\n" + "".join(f"{row}\t{names[index]}\n" for row, index in enumerate(order)))
    files = {"entities": "entity.npy", "relations": "relation.npy"}
    files |= {f"{kind}_names": f"{kind}_to_id.tsv.gz" for kind in keys}
    return {"pretrained": files} | ({"norm": 1} if model == "transe" else {}), arrays["entity"][:-1], arrays["relation"]


@pytest.mark.parametrize("inverses", [False, True])
@pytest.mark.parametrize("model", SCORES)
def test_pretrained_embeddings_score_as_they_do_where_they_were_trained(umls, model, inverses):
    settings, entities, relations = write_embeddings(umls, model, inverses=inverses)
    predictor, all_entity_ids = openworld.train_predictor(umls, model, settings), torch.arange(umls.entity_count)
    forward, backward = (
        predictor.tail_scores(all_entity_ids, torch.full_like(all_entity_ids, index)) for index in (14, 15)
    )
    expected = SCORES[model](entities, relations[7, 0] if inverses else relations[7])
    np.testing.assert_allclose(forward, expected, atol=5e-3)
    np.testing.assert_allclose(
        backward, SCORES[model](entities, relations[7, 1]) if inverses else expected.T, atol=5e-3
    )


def test_pretrained_embeddings_serve_workflow_and_are_stored_whole(umls):
    settings = {"calibrated": QUICK_CALIBRATED | {"predictor": "theirs"}, "lmpnn": {"predictor": "theirs", "steps": 5}}
    run_jobs(
        QUICK_CONFIG
        | {
            "methods": list(settings),
            "settings": settings,
            "predictors": {"theirs": write_embeddings(umls, "complex")[0]},
        }
    )
    Path("entity.npy").unlink()
    assert len(openworld.load().ask("?y : causes(virus, ?y)")) == 10


@pytest.mark.parametrize(
    ("name", "write", "words"),
    [
        ("entity.npy", lambda path: np.save(path, np.ones((136, 8))), "needs complex numbers"),
        ("entity.npy", lambda path: np.save(path, np.ones((9, 4), complex)), "a row for each of its 136 names"),
        ("entity.npy", lambda path: np.save(path, np.array([{}])), "not an array of numbers"),
        ("relation.npy", lambda path: np.save(path, np.ones((46, 3), complex)), "are no `complex` model"),
        (
            "entity_to_id.tsv.gz",
            lambda path: path.write_bytes(gzip.compress("\n".join(map(str, range(136))).encode())),
            "lacks 135 of",
        ),
    ],
)
def test_embeddings_that_do_not_fit_are_rejected(umls, name, write, words):
    settings = write_embeddings(umls, "complex")[0]
    write(Path(name))
    with pytest.raises(OpenWorldError, match=words):
        openworld.train_predictor(umls, "complex", settings)
