import re

from scripts.docs_tables import PAGE, with_current_tables


def test_the_docs_list_the_declared_options_and_error_codes():
    page = PAGE.read_text()
    assert page.count("<!-- generated:") == 2
    assert page == with_current_tables(page), "Run: python scripts/docs_tables.py"


def test_a_name_that_links_to_a_source_file_is_defined_there():
    links = [
        (name, page.parent / target)
        for page in PAGE.parents[1].rglob("*.md")
        for name, target in re.findall(r"\[`(\w+)`\]\(([^)]+\.py)\)", page.read_text())
    ]
    assert links
    for name, source in links:
        definition = rf"^ *((async )?def |class )?{name}[(: ]"
        assert re.search(definition, source.read_text(), re.MULTILINE), f"{name} in {source}"
