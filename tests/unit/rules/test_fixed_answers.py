"""The rules file fixes the answer for one line."""

import pytest

from forcecpu import SettingsError, rules

PROGRAM = """\
from forcecpu.queries import answers
first = answers.available("torch", "question", "cuda", bool)
second = answers.available("torch", "question", "cuda", bool)
print(first, second)
"""


def table(file='"main.py"', line=2, value='"yes"'):
    return f"[[answer]]\nfile = {file}\nline = {line}\nvalue = {value}\n"


@pytest.mark.parametrize("file", ["main.py", "app/main.py", "./app/main.py", "{}/app/main.py"])
def test_only_the_named_line_gets_the_answer(run, file):
    run.write("rules.toml", table(f"'{file.format(run.folder)}'", 3) + table('"ain.py"', 2))
    outcome = run(run.write("app/main.py", PROGRAM), options=["--rules", "rules.toml"]).ok()
    assert outcome.stdout == "False True\n"
    assert "rules.toml:5: the rule for ain.py:2 never matched: that line asked no question" in outcome.stderr
    assert outcome.stderr.count("never matched") == 1


def test_it_overrides_pretend_and_reaches_a_child(run):
    run.write("rules.toml", '[[rule]]\ntarget = "a.B"\n' + table(value='"CPU"'))
    run.write("main.py", PROGRAM)
    parent = "import subprocess, sys; subprocess.run([sys.executable, 'main.py'], check=True)"
    outcome = run(parent, options=["--rules", "rules.toml", "--pretend", "always"]).ok()
    assert outcome.stdout == "False True\n" and "main.py:2 never matched" not in outcome.stderr


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        (table(file=3), 2, "file must be a path"),
        (table(line=0), 3, "line must be a whole number"),
        (table(line='"2"'), 3, "line must be a whole number"),
        (table() + table(value='"maybe"'), 8, "value must be"),
        (table(value=1), 4, "value must be"),
        (table() + "gpu = true\n", 5, "unknown key 'gpu'"),
        ('[[answer]]\nfile = "main.py"\nvalue = true\n', 1, "has no line"),
        ("answer = 3", 1, "not a table"),
    ],
)
def test_a_bad_answer_is_refused_with_its_line_and_the_cause(tmp_path, text, line, cause):
    (path := tmp_path / "rules.toml").write_text(text)
    with pytest.raises(SettingsError, match=f"rules.toml:{line}: .*{cause}"):
        rules.read(str(path))
