"""`caller_file` and `caller_line`: the user's own line, however deep the call site lies."""

import pytest

pytestmark = pytest.mark.usefixtures("probe")

LIBRARY = """
    import dataclasses, threading
    from probe import policy, upload

    def move():
        upload()

    def apply(function):
        function()

    def in_a_thread():
        thread = threading.Thread(target=move)
        thread.start()
        thread.join()

    def ask(*arguments, **answer):
        policy().query("torch", "is_available", "cuda", *arguments, **answer)

    @dataclasses.dataclass
    class Settings:
        def __post_init__(self):
            move()
"""


@pytest.fixture
def records(run):
    run.write("site-packages/library.py", LIBRARY)
    environ = {"PYTHONPATH": run.folder / "site-packages"}
    return lambda source: run(f"import library\n{source}", env=environ, options=["--quiet"]).ok().records


@pytest.mark.parametrize(
    ("source", "lines"),
    [
        pytest.param("library.move()\nlibrary.move()", [2, 3], id="one call site, two callers"),
        pytest.param("def inner():\n    library.move()\nlibrary.apply(inner)", [3], id="the innermost"),
        pytest.param("library.Settings()", [2], id="through generated code"),
        pytest.param("import functools\nfunctools.lru_cache(library.move)()", [3], id="through the standard library"),
    ],
)
def test_a_librarys_attempt_names_the_users_line(run, records, source, lines):
    found = records(source)
    assert {(record["file"], record["line"]) for record in found} == {(str(run.folder / "site-packages/library.py"), 5)}
    assert [(record["caller_file"], record["caller_line"]) for record in found] == [
        (str(run.folder / "program.py"), line) for line in lines
    ]


def test_with_no_code_of_the_users_running_there_is_no_caller(records):
    (record,) = records("library.in_a_thread()")
    assert (record["caller_file"], record["caller_line"]) == (None, None)


def test_code_from_the_command_line_is_the_users(run):
    run.write("site-packages/library.py", LIBRARY)
    log, environ = run.folder / "log", {"PYTHONPATH": run.folder / "site-packages"}
    outcome = run.python("-m", "forcecpu", "--log", log, "-c", "import library\nlibrary.move()", env=environ, log=log)
    assert [(record["caller_file"], record["caller_line"]) for record in outcome.ok().records] == [("<string>", 2)]


def test_a_query_is_logged_once_with_the_truth_and_once_with_a_pretence(records):
    found = records("for _ in range(3):\n    library.ask(answer=False)\n    library.ask(True)\nlibrary.move()")
    assert [(record["answer"], record["pretended"]) for record in found[:-1]] == [(False, False), (True, True)]
    assert [record["caller_line"] for record in found] == [3, 4, 5]
    assert found[-1].keys().isdisjoint({"answer", "pretended"})


@pytest.mark.parametrize(
    ("answer", "logged"),
    [
        ("0", 0),
        ("None", None),
        ("(8, 0)", [8, 0]),
        ("'100%s\\n'", "100%s\n"),
        ("'x' * 999", "x" * 200),
        ("1e999", "inf"),
    ],
)
def test_any_answer_becomes_short_json(records, answer, logged):
    assert [record["answer"] for record in records(f"library.ask(answer={answer})")] == [logged]
