"""Traverses dependency graphs."""

from collections.abc import Callable, Hashable, Iterable


def get_transitive_dependencies[Node: Hashable](
    roots: Iterable[Node], get_dependencies: Callable[[Node], Iterable[Node]]
) -> list[Node]:
    """Return `roots` and their transitive dependencies in breadth-first order, each once."""
    queue = list(dict.fromkeys(roots))
    visited = set(queue)
    for node in queue:
        for dependency in get_dependencies(node):
            if dependency not in visited:
                visited.add(dependency)
                queue.append(dependency)
    return queue
