"""A real JupyterLab on loopback, driven by Chromium. The browser tests and benchmarks/widgets.py share it."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import nbformat

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
FLAGS = "gpu quic background-networking component-update sync"
SETTINGS = {
    "notebook-extension/tracker": {"windowingMode": "none", "kernelShutdown": True},
    "apputils-extension/notification": {"fetchNews": "false"},
}
IDLE = """() => {
    const kernel = window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel;
    return kernel?.status === 'idle' && kernel.connectionStatus === 'connected';
}"""


class Lab:
    """`errors` collects the console's errors, and `requests` every address that the page asked for."""

    def __init__(self, page, folder, base, token):
        self.page, self.folder, self.base, self.token = page, folder, base, token
        self.errors, self.requests = [], []
        page.set_default_timeout(60_000)
        page.on("console", lambda message: message.type == "error" and self.errors.append(message.text))
        page.on("pageerror", lambda error: self.errors.append(str(error)))
        page.on("request", lambda request: self.requests.append(request.url))

    def run(self, *cells, name="test.ipynb"):
        """Open a notebook of these cells and run them all. Returns their output areas."""
        spec = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
        notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)), metadata=spec)
        nbformat.write(notebook, self.folder / name)
        self.page.goto(f"{self.base}/lab/tree/{name}?reset&token={self.token}")
        self.page.wait_for_function(IDLE)
        self.command("notebook:run-all-cells")
        return [self.page.locator(".jp-CodeCell .jp-OutputArea").nth(number) for number in range(len(cells))]

    def show(self, output):
        """Scroll an output's widget into sight, and wait until it is laid out."""
        root = output.locator(".gemmlab-root").first
        root.wait_for()
        root.evaluate("root => root.scrollIntoView({block: 'nearest'})")
        return root

    def python(self, expression):
        """The text of an expression's value in the notebook's kernel. It leaves no trace in the notebook."""
        script = """async (value) => {
            const kernel = jupyterapp.shell.currentWidget.sessionContext.session.kernel;
            const reply = await kernel.requestExecute({ code: "", silent: true, user_expressions: { value } }).done;
            return reply.content.user_expressions.value.data["text/plain"];
        }"""
        return self.page.evaluate(script, expression)

    def command(self, name, **arguments):
        script = "async ([name, args]) => { await jupyterapp.commands.execute(name, args) }"
        self.page.evaluate(script, [name, arguments])


def open_tab(view, name):
    """Bring a page to the front, and wait until it is drawn."""
    view.get_by_role("tab", name=name, exact=True).click()
    view.locator(".stale:visible").first.wait_for(state="hidden")


def downloaded(view, label):
    with view.page.expect_download() as download:
        view.get_by_label(label).click()
    return Path(download.value.path())


@contextmanager
def jupyterlab(folder, width=1280, height=800, scale=1):
    from playwright.sync_api import sync_playwright

    for name, settings in SETTINGS.items():
        path = folder / ".settings" / "@jupyterlab" / f"{name}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(settings))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    base, token = f"http://127.0.0.1:{port}", secrets.token_hex(16)
    places = {"JUPYTERLAB_SETTINGS_DIR": ".settings", "JUPYTERLAB_WORKSPACES_DIR": ".spaces", "IPYTHONDIR": ".ipython"}
    places |= {"JUPYTER_RUNTIME_DIR": ".runtime", "JUPYTER_DATA_DIR": ".data"}
    environment = os.environ | {name: str(folder / place) for name, place in places.items()} | {"JUPYTER_TOKEN": token}
    command = [
        sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", "--ip=127.0.0.1", f"--port={port}",
        "--ServerApp.port_retries=0", "--expose-app-in-browser", "--LabApp.extension_manager=readonly",
        "--LabApp.news_url=None", "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]  # fmt: skip
    with open(folder / ".log", "w") as log:
        server = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
    try:
        _await(server, f"{base}/api/status?token={token}", folder / ".log")
        with sync_playwright() as playwright:
            flags = ["--no-first-run", *(f"--disable-{name}" for name in FLAGS.split())]
            browser = playwright.chromium.launch(executable_path=CHROMIUM, args=flags)
            page = browser.new_page(viewport={"width": width, "height": height}, device_scale_factor=scale)
            yield Lab(page, folder, base, token)
            browser.close()
    finally:
        server.terminate()
        server.wait(30)


def _await(server, url, log):
    direct, deadline = urllib.request.build_opener(urllib.request.ProxyHandler({})), time.monotonic() + 60
    while server.poll() is None and time.monotonic() < deadline:
        try:
            return direct.open(url, timeout=5).close()
        except OSError:
            time.sleep(0.2)
    raise RuntimeError(f"JupyterLab did not start:\n{log.read_text()}")
