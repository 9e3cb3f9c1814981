"""Rules files as people write and save them."""

import pytest

from forcecpu import SettingsError, rules
from tests.harness.runner import assert_refused

RULE = '# détecteur\n[[rule]]\ntarget = "app.Detector"\nforce = { use_gpu = false, cfg.device = "cpu" }\n'
FORCE = '[[rule]]\ntarget = "a.B"\nforce.'
# Neither its keys nor its brackets pass the limit alone.
MULTIPLIED = ("{a" + ".a" * 32 + " = ") * 33 + "1" + "}" * 33


def read(tmp_path, content):
    path = tmp_path / "rules.toml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return rules.read(str(path))


@pytest.mark.parametrize(
    "content",
    [
        RULE,
        RULE.replace("\n", "\r\n").encode("utf-8-sig"),
        RULE.replace("\n", "\r\n").encode("utf-16"),
        RULE.replace("\n", "\r"),
        RULE.replace("cfg.device", '"cfg.device"').replace("[[rule]]", "[[rules]]"),
        '\n[rule]\ntarget = "app:Detector"\n[rule.force]\nuse_gpu = false\n[rule.force.cfg]\ndevice = "cpu"',
        '\nrule = [{target = "app.py:Detector.__init__", force = {use_gpu = false, cfg = {device = "cpu"}}}]',
        RULE + "#" * (1_000_000 - len(RULE.encode())),
    ],
    ids=["plain", "bom-crlf", "utf-16", "cr", "quoted", "tables", "inline", "largest"],
)
def test_every_way_to_write_a_rule_means_the_same(tmp_path, content):
    [rule] = read(tmp_path, content)
    assert (rule.name, rule.source) == ("app.Detector", f"{tmp_path / 'rules.toml'}:2")
    forced = {path: argument.becomes("cuda") for path, argument in rule.arguments.items()}
    assert forced == {("use_gpu",): False, ("cfg", "device"): "cpu"}


def test_an_empty_file_has_no_rules(tmp_path):
    assert read(tmp_path, "") == []


@pytest.mark.parametrize(
    ("more", "line", "cause"),
    [
        ("[[rule]\n", 5, "not valid TOML"),
        ('[[rule]]\ntarget = "a.B', 6, "not valid TOML"),
        ('[[rule]]\ntarget = "a.B"\nforce.gpu = False\n', 7, "lower case"),
        ('[[rule]]\ntarget = "a.B"\n[rule.force]\nhalf = false\ngpu = "false"\n', 9, "without quotes"),
        ('[[rule]]\ntarget =\xa0"a.B"\n', 6, "non-breaking space"),
        ("```\n", 5, "remove the ``` lines"),
        ("[[rule]]\nforce.gpu = false\n", 5, "no target"),
        ("[[rule]]\n\ntarget = 3\n", 7, "must be a string"),
        ('[[rule]]\ntarget = "Detector"\n', 6, "__main__.Class"),
        ("""[[rule]]\ntarget = "__import__('os').getcwd()"\n""", 6, "is not a target"),
        ('[[rule]]\ntarget = "a.B"\nuse_gpu = false\n', 7, "unknown key 'use_gpu'"),
        ('[[rule]]\ntarget = "a.B"\nforce = ["gpu"]\n', 7, "must be a table"),
        ('[[rule]]\ntarget = "a.B"\nforce.use-gpu = false\n', 7, "'use-gpu' is not the name of an argument"),
        ('[[rul]]\ntarget = "a.B"\n', 5, "unexpected 'rul'"),
        (b"# caf\xe9\n", 5, "UTF-8"),
        ("#" * 1_000_000, 5, "1 MB"),
        ("x = " + "[" * 5000, 5, "nested too deeply"),
        ("x = " + "{a = " * 5000, 5, "32 levels"),
        ("a" + ".a" * 20_000 + " = 1", 5, "32 levels"),
        ('"a"' + " . 'a'" * 100_000 + " = 1", 5, "32 levels"),
        ("\n[a" + ".a" * 400_000 + "]", 6, "32 levels"),
        (f"{FORCE}a{'.a' * 32} = 1", 7, "32 levels"),
        (f"{FORCE}'a{'.a' * 20_000}' = 1", 7, "at most 32 parts"),
        (f"{FORCE}a = [{MULTIPLIED}]", 7, "32 levels"),
        (f"[[answer]]\nfile = 'a.py'\nline = 1\nvalue = {MULTIPLIED}", 8, "value must be"),
        (f"[[rule]]\ntarget = 'a{'.a' * 20_000}'", 6, "at most 32 parts"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_broken_file_is_refused_with_its_line_and_the_cause(tmp_path, more, line, cause):
    with pytest.raises(SettingsError) as caught:
        read(tmp_path, RULE.encode() + (more if isinstance(more, bytes) else more.encode()))
    message = str(caught.value)
    assert message.startswith(f"{tmp_path / 'rules.toml'}:{line}: ")
    assert cause in message and "\n" not in message


@pytest.mark.parametrize(
    "content",
    [
        f"{FORCE}a{'.a' * 31} = 1",
        f"[[rule]]\ntarget = 'a.B'\n[rule.force{'.a' * 31}]\na = 1",
        "rule = [{target = 'a.B', force = " + "{a = " * 32 + "1" + "}" * 33 + "]",
    ],
    ids=["dotted", "header", "inline"],
)
def test_the_deepest_rule_is_read(tmp_path, content):
    [rule] = read(tmp_path, content)
    assert list(rule.arguments) == [("a",) * 32]


def test_dots_and_brackets_in_strings_comments_and_numbers_are_no_nesting(tmp_path):
    text = "[{." * 100
    values = f"""["{text}\\"", '{text}', \"\"\"\n"{text}\"\"\", '''\n'{text}''', {"0.5, " * 100}]"""
    [rule] = read(tmp_path, f"# {text}\n{FORCE}a = {values}")
    assert rule.arguments["a",].becomes(None) == [f'{text}"', text, f'"{text}', f"'{text}", *[0.5] * 100]


def test_each_inline_rule_knows_its_line(tmp_path):
    found = read(tmp_path, "rule = [\n{target = 'a.B'}, {target = 'a.C'},\n# target = 'a.B'\n{target = 'a.B'}]")
    assert [rule.source.rpartition(":")[2] for rule in found] == ["2", "2", "4"]


def test_the_script_does_not_start_with_a_bad_file(run):
    run.write("broken.toml", "[[rule]]\ntarget =\n")
    assert_refused(run("print(1)", options=["--rules", "broken.toml"]), "broken.toml:2: ")
    assert_refused(run("print(1)", options=["--rules", "missing.toml"]), "missing.toml", "No such file")
    assert_refused(run.bare("print(1)", env={"FORCECPU": "1", "FORCECPU_RULES": "."}), "directory")


def test_nothing_in_the_file_is_imported_or_evaluated(run):
    run.write("other.py", "print('imported')")
    run.write("app.py", "def build(device): print(device)")
    run.write("rules.toml", """rule = [{target = "other.X"}, {target = "app.build", force.device = "str(1 + 1)"}]""")
    assert run("import app; app.build(0)", options=["--rules", "rules.toml"]).ok().stdout == "str(1 + 1)\n"
