"""The three-way merge of a text."""

import random
import subprocess

import pytest

from gpuwheel.distros.merge.merging import merge_lists, merge_texts


def text(words):
    return "".join(f"{word}\n" for word in words.split()).encode()


def merge(base, edited, new):
    return merge_texts(base=text(base), edited=text(edited), new=text(new))


@pytest.mark.parametrize(
    ("base", "edited", "new", "result"),
    [
        ("a b c", "a X c", "Y b c", "Y X c"),
        ("a b c", "a b X c", "a Y c", "a Y X c"),
        ("a b c", "a X b c", "a Y c", "a X Y c"),
        ("a b c", "a c", "a b Y", "a Y"),
        ("a b c", "a X c", "a X c", "a X c"),
        ("a b c", "a c", "a c", "a c"),
        ("a c", "a X Y c", "a Y c", "a X Y c"),
        ("a b c", "a Y X c", "a Y c", "a Y X c"),
        ("version=1 url=1", "version=1 X url=1", "version=2 url=2", "version=2 X url=2"),
    ],
)
def test_changes_that_do_not_overlap_are_both_made(base, edited, new, result):
    merged = merge(base, edited, new)
    assert not merged.conflicts
    assert merged.preferring_edited == merged.preferring_new == text(result)


@pytest.mark.parametrize(
    ("base", "edited", "new"),
    [
        ("a b c", "a X c", "a Y c"),
        ("a b c", "a X c", "a c"),
        ("a b c", "a c", "a Y c"),
        ("a c", "a X c", "a Y c"),
        ("a b c d", "a b X c d", "a d"),
        ("a b c", "a b X c", "a X c"),
    ],
)
def test_changes_that_overlap_are_a_conflict_that_either_side_can_win(base, edited, new):
    merged = merge(base, edited, new)
    assert len(merged.conflicts) == 1
    assert (merged.preferring_edited, merged.preferring_new) == (text(edited), text(new))


def test_conflict_has_its_line_in_the_edited_file():
    (conflict,) = merge("a b c", "X Y a b Z", "a b N").conflicts
    assert (conflict.line, conflict.base, conflict.edited, conflict.new) == (5, ["c"], ["Z"], ["N"])


def test_line_ends_and_other_encodings_are_kept():
    merged = merge_texts(base=b"a\nb\nc\n", edited=b"a\r\nb\r\n\xe9\r\nc", new=b"A\nb\nc\nd\n")
    assert merged.preferring_edited == b"A\r\nb\r\n\xe9\r\nc\r\nd\r\n"
    assert merge_texts(base=b"a\nb\n", edited=b"a\r\nb", new=b"a\nb\n").preferring_new == b"a\r\nb"


def test_both_sides_may_add_to_a_list():
    merged = merge_lists(base=text("a b gone"), edited=text("a b mine"), new=text("b new gone"))
    assert merged == text("b new mine")


def mutated(lines, mark, choose):
    lines = list(lines)
    for number in range(choose.randint(0, 4)):
        start = choose.randrange(len(lines) + 1)
        added = [f"{mark}{number}.{index}" for index in range(choose.randint(0, 2))]
        lines[start : start + choose.randint(0, 2)] = added
    return lines


def test_nothing_is_lost_doubled_or_brought_back():
    choose = random.Random(1)
    for _ in range(1000):
        base = [choose.choice([f"line{number}", "fi", "fi"]) for number in range(12)]
        edited = mutated(base, "mine", choose)
        new = mutated(base, "ours", choose)
        merged = merge(" ".join(base), " ".join(edited), " ".join(new))
        for side, mark, result in [
            (edited, "mine", merged.preferring_edited.decode().split()),
            (new, "ours", merged.preferring_new.decode().split()),
        ]:
            assert [x for x in result if mark in x] == [x for x in side if mark in x]
            if not merged.conflicts:
                assert all(line in side for line in result if line.startswith("line"))


def test_result_is_gits_wherever_git_finds_no_conflict(tmp_path):
    choose = random.Random(2)
    base = [f"line{number}" for number in range(30)]
    compared = 0
    for _ in range(40):
        sides = {"edited": mutated(base, "mine", choose), "base": base}
        sides["new"] = mutated(base, "ours", choose)
        texts = {name: text(" ".join(lines)) for name, lines in sides.items()}
        for name, content in texts.items():
            (tmp_path / name).write_bytes(content)
        git = subprocess.run(["git", "merge-file", "-p", *texts], cwd=tmp_path, capture_output=True)
        if git.returncode == 0:
            merged = merge_texts(**texts)
            assert (merged.preferring_edited, merged.conflicts) == (git.stdout, [])
            compared += 1
    assert compared > 15
