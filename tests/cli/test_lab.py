import os
import re
import socket
import subprocess
import sys
import threading
import time
import urllib.error
import urllib.request
from pathlib import Path

import pytest

from gemmlab import files, host
from gemmlab.cli import lab


@pytest.fixture
def shipped(tmp_path, monkeypatch):
    """An installed package's notebooks. Starting the server is only recorded."""
    folder, started = tmp_path / "package" / "notebooks", []
    for name in (lab.TOUR, "data/sizes.csv", ".ipynb_checkpoints/old.ipynb"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("shipped")
    (folder.parent / "docs").mkdir()
    monkeypatch.setattr(files, "_PACKAGE", folder.parent)
    monkeypatch.setattr(host, "become", lambda command, environment: started.append(command))
    return started


def test_notebooks_are_copied_but_never_over_an_edit(gemmlab, shipped):
    gemmlab("lab mine")
    assert set(Path("mine").rglob("*")) == {Path("mine", name) for name in (lab.TOUR, "data", "data/sizes.csv")}
    Path("mine", lab.TOUR).write_text("edited")
    Path("mine/data/sizes.csv").unlink()
    gemmlab("lab mine")
    assert (Path("mine", lab.TOUR).read_text(), Path("mine/data/sizes.csv").read_text()) == ("edited", "shipped")
    assert "--LabApp.default_url=/lab/tree/01-tour.ipynb" in shipped[-1]


def test_the_copies_of_the_lessons_and_the_manual_link_to_each_other(tmp_path):
    lab.copy_course(tmp_path)
    followed = 0
    for path in [*tmp_path.glob("*.ipynb"), *tmp_path.rglob("*.md")]:
        for link in re.findall(r"\]\((?!http)([^)#]+\.(?:md|ipynb|png))", path.read_text("utf-8")):
            target = (path.parent / link).resolve()
            assert target.is_file() and target.is_relative_to(tmp_path), (path.name, link)
            followed += path.parent != target.parent
    assert followed


def test_a_checkouts_own_notebooks_are_served_with_the_manual_beside_them(gemmlab, shipped):
    gemmlab("lab", files.shipped("notebooks"))
    assert f"--ServerApp.root_dir={files.shipped('docs').parent}" in shipped[-1]
    assert "--LabApp.default_url=/lab/tree/notebooks/01-tour.ipynb" in shipped[-1]
    assert not (files.shipped("notebooks") / lab.MANUAL).exists()


def test_a_folder_that_cannot_be_made_is_refused(gemmlab, shipped):
    Path("file").touch()
    assert "Name another folder" in gemmlab("lab file/below", code=2).stderr and not shipped


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_the_server_prints_its_address_and_asks_for_the_token(tmp_path):
    (tmp_path / lab.TOUR).write_text("edited")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    private = {f"JUPYTER_{kind}_DIR": str(tmp_path / f".{kind}") for kind in ("CONFIG", "DATA", "RUNTIME")}
    environment = {name: value for name, value in os.environ.items() if name != "JUPYTER_TOKEN"} | private
    command = [sys.executable, "-m", "gemmlab", "lab", str(tmp_path), "--no-browser", "--port", str(port)]
    fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
    with subprocess.Popen(
        command, env=environment, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, errors="replace"
    ) as server:
        (watchdog := threading.Timer(120, server.kill)).start()
        try:
            address = re.compile(r"(http://127\.0\.0\.1:(\d+))/lab/tree/01-tour\.ipynb(\?token=\w{32,})")
            base, port, token = next(filter(None, map(address.search, server.stderr))).groups()
            while server.poll() is None and not listening(int(port)):  # it prints the address a moment early
                time.sleep(0.05)
            assert lab.TOUR in fetch(f"{base}/api/contents{token}", timeout=60).read().decode()
            with pytest.raises(urllib.error.HTTPError, match="403"):
                fetch(f"{base}/api/contents", timeout=60)
        finally:
            watchdog.cancel()
            server.kill()


def test_the_copied_manual_names_each_heading_as_jupyterlab_does():
    pages = {name.name: data.decode() for name, data in lab.course_files().items() if name.suffix == ".md"}
    links = [(name, *link) for name, text in pages.items() for link in re.findall(r"]\(([\w-]+\.md|)#([^)]+)\)", text)]
    assert ("explain.md", "widgets.md", "Edit-and-run") in links
    for name, other, anchor in links:
        headings = re.findall(r"(?m)^#+ (.*\S)", pages[other or name])
        assert anchor in [heading.replace("`", "").replace(" ", "-") for heading in headings], (name, anchor)
