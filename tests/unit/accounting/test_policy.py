import pytest

pytestmark = pytest.mark.usefixtures("probe")


def test_endless_call_sites_and_attempts_are_kept_within_bounds(run):
    program = """
    import forcecpu
    import probe; policy = probe.policy()
    def upload():
        policy.request("allocation", "torch", "upload", "cuda", 4)
    for number in range(3 * policy.MOST_SITES):
        exec(compile("upload()", f"generated{number}.py", "exec"))
    print(len(policy._sites) <= policy.MOST_SITES, len(forcecpu.attempts()), forcecpu.attempts()[-1].file)
    """
    outcome = run(program).ok()
    assert outcome.stdout == "True 10000 generated29999.py\n"
    assert len(outcome.records) == 30000 and "30000 GPU attempts" in outcome.stderr.replace(",", "")


def test_an_attempt_is_counted_once_and_tied_to_its_constructors(run):
    program = """
    import probe; policy = probe.policy()
    def upload(api):
        return policy.request("allocation", "torch", api, "cuda", 4)
    with policy.inside("Outer"), policy.inside("Inner"):
        upload("model")
        with policy.already_counted():
            assert upload("weight")
    upload("batch")
    """
    records = run(program).ok().records
    assert [(record["api"], record["inside"]) for record in records] == [("model", ["Outer", "Inner"]), ("batch", [])]
