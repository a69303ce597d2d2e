import ast
from pathlib import Path

import stenofarm
from stenofarm.errors import ERROR_CODES, FarmError, is_farm_fault, suggest_name

CARRY_A_CODE = {"DiskFullError", "FarmError", "LimitError", "StenofarmError", "TransientFetchError"}


def test_every_code_that_is_raised_is_in_the_table():
    raised = {
        node.args[0].value
        for path in Path(stenofarm.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Call) and getattr(node.func, "id", None) in CARRY_A_CODE
        if node.args and isinstance(node.args[0], ast.Constant)
    }
    assert "invalid_option" in raised
    assert raised - ERROR_CODES.keys() == set()


def test_a_code_from_a_newer_release_is_the_farms_fault_and_is_not_retried():
    assert is_farm_fault("newer_code")
    assert not FarmError("newer_code", "").retryable


def test_an_unknown_name_gets_the_closest_one_or_else_the_list():
    known = ["language", "model"]
    assert suggest_name("langauge", known, "It takes") == "Did you mean language?"
    assert suggest_name("zzz", known, "It takes") == "It takes language, model."
    assert suggest_name("zzz", [], "It takes") == "It takes none."
