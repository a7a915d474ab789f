"""Makes report.png: the top of a training report for a simulated bridge. It needs `chromium` on PATH."""

import shutil
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

from edgeshm.model import REPORT
from edgeshm.site import Site
from edgeshm_train.simulation import simulate
from edgeshm_train.training import train

with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
    table = simulate(days=42, targets=2, seed=3, faults=True)
    model = train(table, Site(name="a simulated bridge"), Path(scratch) / "model")
    page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
    page.set_viewport_size({"width": 1100, "height": 1400})
    page.goto((model.folder / REPORT).as_uri())
    end = page.get_by_text("By target, the worst first").bounding_box()["y"] - 4
    page.screenshot(path=Path(__file__).with_name("report.png"), clip={"x": 0, "y": 0, "width": 1100, "height": end})
