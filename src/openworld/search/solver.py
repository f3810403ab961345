"""Define the fuzzy solver, which eliminates a formula's variables, innermost first, for a batch of queries."""

from collections.abc import Iterator
from functools import reduce

import torch
from torch import Tensor

from openworld.graph.device_adjacency import DeviceAdjacency
from openworld.logic.formula import (
    Anchor,
    And,
    Atom,
    Exists,
    Formula,
    Node,
    Not,
    Or,
    PathAtom,
    Term,
    Variable,
    get_conjuncts,
    get_free_variables,
    make_disjunction,
)
from openworld.logic.normal_forms import split_scope, to_conjunctive_queries, to_miniscope_form
from openworld.logic.property_paths import IDENTITY, reverse_path
from openworld.logic.tnorms import LOGICS
from openworld.nn.top_k import mask_top_k_per_row
from openworld.queries.batch import QueryBatch
from openworld.queries.budget import STEPS_PER_EDGE, STEPS_PER_OPERATION, charge_steps
from openworld.search.bindings import Assignments, BindingFrame, Contributions
from openworld.search.closures import traverse_property_path
from openworld.search.joins import JoinLink, JoinStep, plan_join
from openworld.search.score_cache import EdgeScoreCache, ScoredEdges
from openworld.search.settings import SolverOptions
from openworld.utils.work_sizes import get_chunk_row_count, get_work_sizes

MAX_UNCERTAIN_TRUTH = 1 - 2**-23
# Working memory for one entry of a [rows, entities] table, or for one edge, over all its temporaries.
BYTES_PER_ENTRY = 96
STEPS_PER_PREDICTED_ROW = 50_000  # or on a small graph, 8 for each entity


class Solver:
    """The solver searches as QTO (Bai et al., 2023) and FIT (Yin, Wang and Song, 2024) do, with no stored matrix.

    Args:
        score_cache: The source of edge truths.
        settings: The fuzzy logic, and the limits of the search.
        working_bytes: The memory limit of one pass.
        facts: The known edges, which closures follow. By default those of `score_cache`.
    """

    predicts_edges = True

    def __init__(
        self,
        score_cache: EdgeScoreCache,
        settings: SolverOptions,
        working_bytes: int,
        facts: DeviceAdjacency | None = None,
    ) -> None:
        self.score_cache = score_cache
        self.facts = facts or score_cache.facts
        self.working_bytes = working_bytes
        self.steps_per_row = min(STEPS_PER_PREDICTED_ROW, 8 * score_cache.entity_count) if self.predicts_edges else 0
        self.settings = settings
        self.logic = LOGICS[settings.logic]
        self.entity_count = score_cache.entity_count
        self.device = score_cache.facts.device
        sizes = get_work_sizes(self.device)
        preferred_entry_count = max(sizes.pass_elements, sizes.min_rows * self.entity_count)
        self.entries_per_pass = min(working_bytes // BYTES_PER_ENTRY, preferred_entry_count)
        self.rows_per_pass = max(1, self.entries_per_pass // self.entity_count)

    def plan(self, formula: Formula) -> Node:
        """Return `formula` in the normal form in which it is evaluated."""
        if self.settings.union == "dnf":
            return make_disjunction(map(to_miniscope_form, to_conjunctive_queries(formula)))
        return to_miniscope_form(formula)

    def solve(self, batch: QueryBatch) -> Tensor:
        """Return the truth [batch, entities] of each query of `batch` for each candidate answer."""
        plan, chunk_size = self.plan(batch.formula), self.rows_per_pass
        frames = (
            BindingFrame.from_batch(batch[start : start + chunk_size]) for start in range(0, len(batch), chunk_size)
        )
        return torch.cat(
            [self.compute_truths(plan, batch.formula.answer, frame).expand(-1, self.entity_count) for frame in frames]
        )

    def compute_truths(self, node: Node, target: Variable, frame: BindingFrame) -> Tensor:
        """Return the truths [rows, entities] of `node` in `frame` for each value of `target`.

        The shape is [rows, 1] if `target` does not occur in `node`.
        """
        if frame.repeats_queries_for(node):
            if (self, node, target) not in frame.memo:
                frame.memo[self, node, target] = self.compute_truths(node, target, BindingFrame.from_batch(frame.batch))
            return frame.memo[self, node, target].index_select(0, frame.query_indices)
        charge_steps(STEPS_PER_OPERATION + len(frame) * self.entity_count)
        match node:
            case Atom():
                return self._evaluate_atom(node, target, frame)
            case PathAtom():
                return self._evaluate_path_atom(node, target, frame)
            case Not(body):
                return self.negate(self.compute_truths(body, target, frame))
            case And(()):
                return torch.ones(len(frame), 1, device=self.device)
            case And(parts):
                positive_truths = [
                    self.compute_truths(part, target, frame) for part in parts if not isinstance(part, Not)
                ]
                negated_truths = [self.compute_truths(part, target, frame) for part in parts if isinstance(part, Not)]
                return self.logic.reduce_and([*positive_truths, *negated_truths])
            case Or(parts):
                return self.logic.reduce_or(self.compute_truths(part, target, frame) for part in parts)
            case Exists():
                return self._evaluate_exists(node, target, frame)
        raise TypeError(f"The solver cannot evaluate {node!r}.")

    def negate(self, truths: Tensor) -> Tensor:
        """Return the fuzzy negation of `truths`."""
        scale = self.settings.negation_scale
        if self.settings.negation == "power":
            return _to_hazards(truths).mul_(-scale).exp_()
        return (1 - scale * truths).relu_()

    def get_directed_relations(self, atom: Atom, start: Term, frame: BindingFrame) -> Tensor:
        """Return the relation ids [rows] under which `atom` is read from its term `start` in `frame`."""
        relations = frame.batch.relations[frame.query_indices, atom.relation]
        return relations if start == atom.head else self.score_cache.edge_scorer.reverse_relations(relations)

    def _evaluate_atom(self, atom: Atom, target: Variable, frame: BindingFrame) -> Tensor:
        if atom.head == atom.tail == target:
            relations, inverse = self.get_directed_relations(atom, target, frame).unique(return_inverse=True)
            return self._compute_self_loops(relations)[inverse]
        charge_steps(STEPS_PER_OPERATION * 5 + len(frame) * self.steps_per_row)
        start = get_start_term(atom, target)
        get_scores = (
            self.score_cache.get_dense_scores if isinstance(start, Anchor) else self.score_cache.get_truncated_scores
        )
        truths = get_scores(frame.get_entity_ids(start), self.get_directed_relations(atom, start, frame))
        end = atom.get_other_term(start)
        return truths if end == target else truths.gather(1, frame.get_entity_ids(end)[:, None])

    def _evaluate_path_atom(self, atom: PathAtom, target: Variable, frame: BindingFrame) -> Tensor:
        truths = torch.zeros(len(frame), self.entity_count, device=self.device)
        if atom.head == atom.tail == target:
            rows, starts = torch.ones_like(truths).nonzero().T
            source, tail, _ = self._get_path_edges(atom, target, starts, frame.query_indices[rows], frame)
            truths.view(-1)[source[starts[source] == tail]] = 1
            return truths
        start = get_start_term(atom, target)
        source, tail, _ = self._get_path_edges(atom, start, frame.get_entity_ids(start), frame.query_indices, frame)
        truths[source, tail] = 1
        end = atom.get_other_term(start)
        return truths if end == target else truths.gather(1, frame.get_entity_ids(end)[:, None])

    def _get_path_edges(
        self, atom: PathAtom, start: Term, starts: Tensor, queries: Tensor, frame: BindingFrame
    ) -> ScoredEdges:
        path = atom.path if start == atom.head else reverse_path(atom.path)
        sources, tails = traverse_property_path(path, starts, frame.batch.relations[queries], self.facts)
        return ScoredEdges(sources, tails, torch.ones(len(tails), device=self.device))

    def _compute_self_loops(self, relations: Tensor) -> Tensor:
        """Return [relations, entities]: the truth of each entity's edge to itself."""
        heads = torch.arange(self.entity_count, device=self.device).repeat(len(relations))
        row_relations = relations.repeat_interleave(self.entity_count)
        if self.predicts_edges:
            charge_steps(len(heads) * (self.steps_per_row + self.entity_count))
            row_count = min(get_chunk_row_count(self.device, self.entity_count), self.rows_per_pass)
            chunks = zip(heads.split(row_count), row_relations.split(row_count), strict=True)
            truths = torch.cat(
                [self.score_cache.get_truncated_scores(*chunk).gather(1, chunk[0][:, None]) for chunk in chunks]
            )
        else:
            rows, tails = self.facts.gather_edges(heads, row_relations)
            truths = torch.zeros(len(heads), device=self.device).index_add_(0, rows, (heads[rows] == tails).float())
        return truths.view(len(relations), self.entity_count)

    def _evaluate_exists(self, node: Exists, target: Variable, frame: BindingFrame) -> Tensor:
        column_count = self.entity_count if target in get_free_variables(node) else 1
        return self.combine_witnesses(node, target, frame, torch.zeros(len(frame), column_count, device=self.device))

    def get_conorm(self, node: Exists) -> str:
        """Return the name of the t-conorm that combines the witnesses of `node`."""
        return self.settings.exists

    def combine_witnesses(self, node: Exists, target: Variable, frame: BindingFrame, total: Tensor) -> Tensor:
        """Accumulate the truths of `node` in `frame` for each value of `target` into the zeroed `total`.

        Every conorm but the maximum is a sum under a transform, so terms can arrive in any order. The result has the
        shape of `total`.
        """
        conorm, power, column_count = self.get_conorm(node), self.settings.exists_power, total.shape[1]
        for row, _, tail, truth in self.iter_contributions(node, target, frame):
            if conorm == "probabilistic-sum":
                truth = _to_hazards(truth).pow_(power)
            destination, flat_indices = (total, row) if tail is None else (total.view(-1), row * column_count + tail)
            if conorm == "max":
                destination.scatter_reduce_(
                    0, flat_indices[:, None].expand_as(truth) if tail is None else flat_indices, truth, "amax"
                )
            else:
                destination.index_add_(0, flat_indices, truth)
        if conorm == "probabilistic-sum":
            return _convert_hazards_to_truths(total.pow_(1 / power))
        return total.clamp_max_(1)

    def iter_contributions(self, node: Exists, target: Variable, frame: BindingFrame) -> Iterator[Contributions]:
        """Yield the terms of the ∃ `node` in `frame` for the values of `target`, in chunks."""
        if steps := plan_join(node, target, frozenset(frame.bindings), reorder=not self.predicts_edges):
            yield from self._join(steps, frame)
            return
        domain, link = split_scope(node, target)
        sources = self.compute_truths(domain, node.variable, frame).expand(-1, self.entity_count)
        if get_conjuncts(link):
            yield from self._enumerate_values(sources, link, node.variable, target, frame)
        else:
            row, source = sources.nonzero().T
            yield Contributions(row, source, None, sources[row, source][:, None])

    def select_beam(self, sources: Tensor, degrees: Tensor, size: int | None) -> Tensor:
        """Return a mask [rows, entities] of the `size` sources with the highest priority in each row."""
        if not self.predicts_edges:
            return torch.zeros_like(sources, dtype=torch.bool)
        if size is None or size >= self.entity_count:
            return sources > 0
        priority, selected_indices = _compute_priority(sources, degrees).topk(size, dim=1, sorted=False)
        return torch.zeros_like(sources, dtype=torch.bool).scatter_(1, selected_indices, priority > 0)

    def select_cycle_beam(self, table: Assignments, degrees: Tensor) -> Tensor:
        """Return a mask of the `beam` assignments of `table` with the highest priority in each row, given `degrees`."""
        return mask_top_k_per_row(table.row, _compute_priority(table.truth, degrees), self.settings.beam)

    def _join(self, steps: tuple[JoinStep, ...], frame: BindingFrame) -> Iterator[Contributions]:
        """Bind the variables of `steps` in order: by known edges from all assignments, predicted ones from the beam."""
        first, *middle, last = steps
        sources = self.compute_truths(first.constraint, first.variable, frame).expand(-1, self.entity_count)
        link = steps[1].links[0]
        if isinstance(link.atom, Atom):
            degrees = self.score_cache.get_degrees(self.get_directed_relations(link.atom, link.start, frame))
            beam = self.select_beam(sources, degrees, self.settings.beam)
            rows, values = (beam | (degrees * sources).bool()).nonzero().T
        else:
            beam = self._select_certain_and_top_k(sources, None if link.atom.path == IDENTITY else self.settings.beam)
            rows, values = beam.nonzero().T
        table, in_beam = Assignments(rows, {first.variable: values}, sources[rows, values]), beam[rows, values]
        for step, next_step in zip(middle, steps[2:], strict=True):
            pruned_tables = self.prune_cycle_assignments(self.extend(table, in_beam, step, frame))
            if not pruned_tables:
                return
            (table,) = pruned_tables
            in_beam = torch.zeros_like(table.row, dtype=torch.bool)
            if self.predicts_edges:
                in_beam = self.select_cycle_beam(table, self._get_link_degrees(table, next_step.links[0], frame))
        for assignments in self.extend(table, in_beam, last, frame):
            yield Contributions(
                assignments.row,
                assignments.values[first.variable],
                assignments.values[last.variable],
                assignments.truth,
            )

    def prune_cycle_assignments(self, passes: Iterator[Assignments]) -> list[Assignments]:
        """Merge `passes` into a list of one table, pruned to `cycle_beam`, or an empty list if there is no pass.

        Every certain assignment is kept, so no known answer is lost.
        """
        pruned_tables: list[Assignments] = []
        for assignments in passes:
            table = Assignments.concatenate(
                [*pruned_tables, assignments.select_rows((assignments.truth > 0).nonzero()[:, 0])]
            )
            charge_steps(2 * STEPS_PER_EDGE * len(table.row))
            is_certain = table.truth == 1
            is_top_k = mask_top_k_per_row(table.row, table.truth * ~is_certain, self.settings.cycle_beam)
            pruned_tables = [table.select_rows((is_certain | is_top_k).nonzero()[:, 0])]
        return pruned_tables

    def _select_certain_and_top_k(self, sources: Tensor, size: int | None) -> Tensor:
        is_certain = sources >= 1
        return is_certain | self.select_beam(sources * ~is_certain, torch.zeros_like(sources), size)

    def _get_link_degrees(self, table: Assignments, link: JoinLink, frame: BindingFrame) -> Tensor:
        if isinstance(link.atom, PathAtom):
            return torch.ones_like(table.row)
        relations = self.score_cache.edge_scorer.to_fact_relations(
            self.get_directed_relations(link.atom, link.start, frame)
        )
        return self.score_cache.facts.get_degrees(table.values[link.start], relations[table.row])

    def extend(self, table: Assignments, in_beam: Tensor, step: JoinStep, frame: BindingFrame) -> Iterator[Assignments]:
        """Yield the assignments of `table` extended with the variable of `step`, in chunks.

        The step's first link is followed, and the others are evaluated on the same entities, so that all share a
        witness. Predicted edges are followed only from the assignments that the mask `in_beam` selects.
        """
        constraint = (
            self.compute_truths(step.constraint, step.variable, frame) if get_conjuncts(step.constraint) else None
        )
        # A pass must fit the working memory, and its predicted rows the cache.
        row_cost = min(
            self.entries_per_pass,
            max(self.score_cache.width, -(-2 * self.entries_per_pass // self.score_cache.capacity)),
        )
        degrees = reduce(torch.add, (self._get_link_degrees(table, link, frame) for link in step.links))
        beam_size, known_edge_count = torch.stack([in_beam.sum(), degrees.sum()]).tolist()
        predicted_rows = beam_size * len(step.links)
        edge_count = len(degrees) + known_edge_count + predicted_rows * self.score_cache.width
        charge_steps(STEPS_PER_EDGE * (1 + len(table.values)) * edge_count + self.steps_per_row * predicted_rows)
        sizes = [len(in_beam)] if len(in_beam) else []
        if known_edge_count + beam_size * row_cost >= self.entries_per_pass:
            costs = (degrees + in_beam * row_cost).cumsum(0)
            sizes = (costs // self.entries_per_pass).unique_consecutive(return_counts=True)[1].tolist()
        for chunk_indices in torch.arange(len(in_beam), device=self.device).split(sizes):
            chunk, beam_indices = table.select_rows(chunk_indices), in_beam[chunk_indices].nonzero()[:, 0]
            charge_steps(10 * STEPS_PER_OPERATION * len(step.links))
            first_link_edges, *other_link_edges = (
                self._get_link_edges(link, chunk, beam_indices, frame) for link in step.links
            )
            for source, tail, truth in first_link_edges:
                for link, edge_lists in zip(step.links[1:], other_link_edges, strict=True):
                    link_truth = reduce(
                        torch.maximum, (edges.lookup_truths(source, tail, self.entity_count) for edges in edge_lists)
                    )
                    truth = self.logic.t_norm(truth, self.negate(link_truth) if link.negated else link_truth)
                assignments = chunk.select_rows(source)
                if constraint is not None:
                    truth = self.logic.t_norm(truth, constraint[assignments.row, tail])
                yield Assignments(
                    assignments.row,
                    {**assignments.values, step.variable: tail},
                    self.logic.t_norm(assignments.truth, truth),
                )

    def _get_link_edges(
        self, link: JoinLink, table: Assignments, beam_indices: Tensor, frame: BindingFrame
    ) -> tuple[ScoredEdges, ...]:
        starts = table.values[link.start]
        if isinstance(link.atom, PathAtom):
            return (self._get_path_edges(link.atom, link.start, starts, frame.query_indices[table.row], frame),)
        return self.score_cache.get_edges(
            starts, self.get_directed_relations(link.atom, link.start, frame)[table.row], beam_indices
        )

    def _enumerate_values(
        self, sources: Tensor, link: Node, variable: Variable, target: Variable, frame: BindingFrame
    ) -> Iterator[Contributions]:
        """Bind `variable` to each certain value and to the best others, for a `link` that needs no edge to hold."""
        rows, values = self._select_certain_and_top_k(sources, self.settings.tried).nonzero().T
        charge_steps(len(rows) * self.entity_count)
        for start in range(0, len(rows), self.rows_per_pass):
            row, value = rows[start : start + self.rows_per_pass], values[start : start + self.rows_per_pass]
            truths = self.compute_truths(link, target, frame.select_rows(row).bind_variable(variable, value))
            yield Contributions(row, value, None, self.logic.t_norm(sources[row, value][:, None], truths))


def _to_hazards(truths: Tensor) -> Tensor:
    """Return −log(1 − `truths`), which is additive over independent events."""
    return torch.log1p(-truths).neg_()


def _convert_hazards_to_truths(hazards: Tensor) -> Tensor:
    """Invert `_to_hazards`. A finite hazard gives less than 1, so that rounding never makes an answer certain."""
    return torch.where(hazards.isinf(), 1, torch.expm1(-hazards).neg_().clamp_max_(MAX_UNCERTAIN_TRUTH))


def _compute_priority(truths: Tensor, degrees: Tensor) -> Tensor:
    """Weight `truths` by `degrees`: a source of high degree more often lacks an edge. This also orders ties at 1."""
    return degrees.float().log1p_().add_(1).mul_(truths)


def get_start_term(atom: Atom | PathAtom, target: Variable) -> Term:
    """Return the term of `atom` whose row is read: the one opposite `target`, else an anchor, else the head."""
    if target in (atom.head, atom.tail):
        return atom.get_other_term(target)
    return atom.tail if isinstance(atom.tail, Anchor) and not isinstance(atom.head, Anchor) else atom.head
