from scripts import compatibility


def test_the_page_is_current():
    assert compatibility.PAGE.read_text(encoding="utf-8") == compatibility.page(), "run scripts/compatibility.py"
