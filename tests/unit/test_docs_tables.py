from scripts.docs_tables import PAGE, with_current_tables


def test_the_docs_list_the_declared_options_and_error_codes():
    page = PAGE.read_text()
    assert page.count("<!-- generated:") == 2
    assert page == with_current_tables(page), "Run: python scripts/docs_tables.py"
