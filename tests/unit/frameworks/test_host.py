import os

import pytest

from forcecpu.frameworks.common import host

V2, V1 = "0::/jobs/one\n", "4:memory:/other\n3:cpu,cpuacct:/jobs\n"


def machine(root, groups, files):
    for name, text in {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{name}": files[name] for name in files}}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return str(root)


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        (V2, {}, 8),
        (V2, {"cpu.max": "max 100000"}, 8),
        (V2, {"cpu.max": "250000 100000"}, 2),
        (V2, {"cpu.max": "50000 100000"}, 1),
        (V2, {"cpu.max": "6400000 100000"}, 8),
        (V2, {"jobs/cpu.max": "300000 100000", "jobs/one/cpu.max": "500000 100000"}, 3),
        (V1, {"cpu/jobs/cpu.cfs_quota_us": "400000", "cpu/jobs/cpu.cfs_period_us": "100000"}, 4),
        (V1, {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8),
    ],
)
def test_the_tightest_quota_caps_the_affinity(tmp_path, monkeypatch, groups, files, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(8)), raising=False)
    assert host.allowed_cores(machine(tmp_path, groups, files)) == expected


@pytest.mark.skipif(os.name == "nt", reason="Windows has no control groups")
@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        (V2, {"memory.max": "max", "elsewhere/memory.max": "1000"}, None),
        (V2, {"memory.max": "3000"}, 3000),
        (V2, {"jobs/memory.max": "max", "jobs/one/memory.max": "2000"}, 2000),
        (V2, {"memory.max": "3000", "jobs/memory.max": "1000", "jobs/one/memory.max": "2000"}, 1000),
        (V1, {"memory/memory.limit_in_bytes": str(2**63 - 4096)}, None),
        (V1, {"memory/other/memory.limit_in_bytes": "4000", "memory/jobs/memory.limit_in_bytes": "1000"}, 4000),
    ],
)
def test_the_tightest_limit_caps_the_memory(tmp_path, groups, files, expected):
    free, total = host.free_and_total_memory(machine(tmp_path, groups, files))
    assert 0 <= free <= total == (expected or os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))


def test_this_machine_has_memory():
    free, total = host.free_and_total_memory()
    assert 0 < free <= total and total > 2**27


@pytest.mark.parametrize(("setting", "expected"), [(None, "all"), ("1", "1")])
@pytest.mark.framework
@pytest.mark.usefixtures("probe")
def test_paddles_own_thread_setting_is_not_taken_for_the_users(run, setting, expected):
    program = """
        import os, sys
        if sys.argv[1] != "None":
            os.environ["OMP_NUM_THREADS"] = sys.argv[1]
        import paddle, probe
        host = probe.host()
        host.allowed_cores = lambda: "all"
        print(host.threads_wanted())
    """
    unset = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"])
    assert run(program, setting, env=unset).ok().stdout == f"{expected}\n"
