import re
from pathlib import Path

import pytest

import gemmlab as gl
from gemmlab.widgets import manual


def test_every_link_of_the_manual_and_of_the_views_leads_to_a_heading():
    pages = {name: manual.page_at(name).html for name in manual.titles()}
    links = {link for html in pages.values() for link in re.findall(r'data-manual="([^"]+)"', html)}
    assert len(links) > len(pages)
    for name, _, anchor in (link.partition("#") for link in {*links, *manual.TOPICS.values()}):
        assert name in pages and (not anchor or f'data-anchor="{anchor}"' in pages[name]), f"{name}#{anchor}"


def test_every_tab_has_a_topic():
    source = "".join(path.read_text("utf-8") for path in Path(manual.__file__).parent.glob("*.py"))
    assert set(re.findall(r'\bpage\(\s*"([^"]+)"', source)) == set(manual.TOPICS)


def test_a_page_asks_the_network_for_nothing():
    html = manual.page_at("widgets.md").html
    assert set(re.findall(r'src="(\w+):', html)) == {"data"} and "<table>" in html


def test_only_the_manuals_own_pages_are_served():
    with pytest.raises(gl.GemmlabError, match="no page"):
        manual.page_at("../README.md")
