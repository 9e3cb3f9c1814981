"""An import that the program can do without must fail as before; one that it cannot is served."""

import pytest

from tests.unit.introspection.import_shapes import NEED


def test_a_librarys_optional_import_of_a_module_that_needs_it(run):
    run.write("site-packages/fast.py", NEED)
    run.write("site-packages/library.py", "try:\n    import fast\nexcept Exception:\n    print('fallback')")
    assert run("import library", env={"PYTHONPATH": "site-packages"}).ok().stdout == "fallback\n"


def test_a_test_runners_handlers_are_no_fallback(run):
    tests = f"""
        import pytest
        {NEED}

        def test_needs_it():
            import deform_pool_cuda

        def test_can_do_without():
            pytest.importorskip("deform_conv_ext")
    """
    run.write("test_project.py", tests)
    assert "1 passed, 1 skipped" in run.python("-m", "forcecpu", "-m", "pytest", "-q").ok().stdout


@pytest.mark.library
def test_transformers_accepts_a_models_own_code_that_needs_flash_attn(run):
    run.write("modeling.py", "from flash_attn import flash_attn_func")
    program = """
        from transformers import dynamic_module_utils, utils
        print(dynamic_module_utils.check_imports("modeling.py"), utils.is_flash_attn_2_available())
    """
    offline = {"HF_HUB_OFFLINE": 1, "HF_HUB_DISABLE_TELEMETRY": 1}
    assert run(program, venv="libraries-torch", env=offline).ok().stdout == "[] False\n"
