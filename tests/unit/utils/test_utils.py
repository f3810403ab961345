"""Tests the shared utilities: tables, directory swaps, locks, merging and source hashes."""

import fcntl

import pytest

from openworld.utils.directories import create_staging_directory
from openworld.utils.hashing import hash_source_tree
from openworld.utils.locks import acquire_file_lock
from openworld.utils.mappings import deep_merge
from openworld.utils.text_tables import format_table_row, format_text_table


def write_directory(target, content, *, overwrite=False, fail=False):
    with create_staging_directory(target, overwrite=overwrite) as staged:
        staged.mkdir()
        (staged / "file").write_text(content)
        if fail:
            raise RuntimeError


def test_create_staging_directory_replaces_target_only_on_success_with_overwrite(tmp_path):
    write_directory(target := tmp_path / "target", "old")
    with pytest.raises(RuntimeError):
        write_directory(target, "new", overwrite=True, fail=True)
    with pytest.raises(OSError, match="target"):
        write_directory(target, "new")
    assert (target / "file").read_text() == "old"
    write_directory(target, "new", overwrite=True)
    assert ((target / "file").read_text(), list(tmp_path.iterdir())) == ("new", [target])


def test_file_lock_is_exclusive_until_block_ends(tmp_path):
    (path := tmp_path / "lock").touch()
    with path.open() as lock_file:
        with acquire_file_lock(path), pytest.raises(BlockingIOError):
            fcntl.flock(lock_file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        fcntl.flock(lock_file, fcntl.LOCK_SH | fcntl.LOCK_NB)


def test_deep_merge_merges_dictionaries_and_replaces_lists():
    base = {"a": {"b": 1, "c": [1]}, "d": 1}
    assert deep_merge(base, {"a": {"c": [2]}, "d": {"e": 1}}) == {"a": {"b": 1, "c": [2]}, "d": {"e": 1}}
    assert base == {"a": {"b": 1, "c": [1]}, "d": 1}


def test_tables_align_and_escape_cells():
    assert format_table_row(["a", "1", "1234"], [3, 2, 2]) == "a    1 1234"
    assert format_text_table([["10", "a\n"], ["2", "b"]], right_aligned_columns=[0]) == ["10  a\\n", " 2  b"]


def test_source_tree_hash_depends_on_modules_only(tmp_path):
    digests = []
    for index, (module, text) in enumerate([("x = 1", "a"), ("x = 1", "b"), ("x = 2", "a")]):
        (directory := tmp_path / str(index)).mkdir()
        (directory / "module.py").write_text(module)
        (directory / "notes.txt").write_text(text)
        digests.append(hash_source_tree(directory))
    assert digests[0] == digests[1] != digests[2]
