"""Probe Q: containers limit the cores."""

import os

import pytest

from canter.core.machine import usable_cores, usable_memory


@pytest.mark.parametrize(
    ("contents", "affinity", "expected"),
    [
        ({"cpu.max": "200000 100000\n"}, 64, 2),
        ({"cpu.max": "50000 100000\n"}, 64, 1),
        ({"cpu.max": "max 100000\n"}, 64, 64),
        ({"cpu/cpu.cfs_quota_us": "200000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 64, 2),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 64, 64),
        ({"cpu.max": "200000 100000\n"}, 1, 1),
        ({}, 3, 3),
    ],
)
def test_the_smaller_of_quota_and_affinity(tmp_path, monkeypatch, contents, affinity, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(affinity)), raising=False)
    (tmp_path / "cpu").mkdir()
    for name, text in contents.items():
        (tmp_path / name).write_text(text)
    assert usable_cores(tmp_path) == expected


def test_a_containers_memory_limit(tmp_path):
    (tmp_path / "memory.max").write_text("1000000\n")
    assert usable_memory(tmp_path) == 1_000_000
