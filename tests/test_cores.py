"""The default number of threads, on machines and in containers described by files."""

import os

import pytest

import braze
from braze.runtime import cores, threads
from tests import processes


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Eight cores of two hardware threads each, numbered as Linux does on x86."""

    def describe(files, mask=range(16)):
        siblings = {f"cpu/cpu{n}/topology/thread_siblings_list": f"{n % 8},{n % 8 + 8}" for n in range(16)}
        for name, text in (siblings | files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text.format(root=tmp_path) + "\n")
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(mask), raising=False)
        return cores.allowance()

    monkeypatch.setattr(cores, "PROCESS", str(tmp_path / "self"))
    monkeypatch.setattr(cores, "PROCESSORS", str(tmp_path / "cpu"))
    return describe


def version_2(path, files, mounted="/"):
    mount = f"30 24 0:26 {mounted} {{root}}/c\\040g rw,nosuid shared:4 - cgroup2 cgroup2 rw"
    limits = {f"c g/{folder}/cpu.max": text for folder, text in files.items()}
    return {"self/cgroup": f"0::{path}", "self/mountinfo": mount} | limits


def version_1(quota):
    return {
        "self/cgroup": "5:cpuset:/other\n4:cpu,cpuacct:/docker/a\n0::/",
        "self/mountinfo": "31 24 0:27 /other {root}/set ro - cgroup cgroup rw,cpuset\n"
        "32 24 0:28 /docker/a {root}/time ro master:9 - cgroup cgroup rw,cpu,cpuacct",
        "time/cpu.cfs_quota_us": quota,
        "time/cpu.cfs_period_us": "100000",
    }


@pytest.mark.parametrize(("mask", "count"), [(range(16), 8), ([0, 8], 1), ([0, 1, 9], 2), ([20, 21, 22], 3)])
def test_one_thread_a_physical_core(machine, mask, count):
    assert threads.default_count(machine({}, mask)) == count


@pytest.mark.parametrize(
    ("files", "count"),
    [
        (version_2("/", {"": "max 100000"}), 8),
        (version_2("/", {"": "250000 100000"}), 2),
        (version_2("/", {"": "50000 100000"}), 1),
        (version_2("/", {"": "6400000 100000"}), 8),
        (version_2("/pod/box", {"pod": "150000 50000", "pod/box": "max 100000"}), 3),
        (version_2("/pod/box", {"": "500000 100000", "box": "400000 100000"}, mounted="/pod"), 4),
        (version_2("/elsewhere", {"": "100000 100000"}, mounted="/pod"), 8),
        (version_2("/../elsewhere", {"": "100000 100000"}), 8),
        (version_1("300000"), 3),
        (version_1("-1"), 8),
        ({"self/cgroup": "nonsense", "self/mountinfo": "nonsense"}, 8),
    ],
)
def test_a_quota_limits_the_threads(machine, files, count):
    assert threads.default_count(machine(files)) == count


def test_neighbours_divide_cores_and_quotas(machine):
    free, first, second = machine({}), machine({}, range(4)), machine({}, range(4, 8))
    assert (free.share([free] * 4), first.share([first, second])) == (2, 4)
    first, second = (machine(version_1("400000"), mask) for mask in (range(4), range(4, 8)))
    assert first.share([first, second]) == 2


def test_a_process_starts_with_the_default_unless_told_otherwise():
    def child():
        print(braze.get_num_threads())

    assert int(processes.run(child, OMP_NUM_THREADS="")) == threads.default_count(cores.allowance())
    assert int(processes.run(child, OMP_NUM_THREADS=5)) == 5
