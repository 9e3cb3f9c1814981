import os

import pytest

from forcecpu.frameworks.common import host

V2, V1 = "0::/jobs/one\n", "4:memory:/other\n3:cpu,cpuacct:/jobs\n"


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
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(8)))
    for name, text in {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{name}": files[name] for name in files}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert host.allowed_cores(str(tmp_path)) == expected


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
