import json
import shutil

import numpy as np
import pytest

import accelc

SPEC = accelc.Spec((512, 1024), "float32")
chips = pytest.mark.parametrize("target", ["mncore", "wormhole"])


@accelc.kernel
def two_lines(x):
    y = np.tanh(np.exp(x))  # </script><img src=x onerror="document.title='broken'">
    return y + 1


@chips
def test_figures(target):
    profile = two_lines.compile(SPEC, target=target).profile()
    facts = json.loads(profile.to_json())
    assert profile.flops == 3 * 512 * 1024 and profile.dram_bytes >= 8 * 512 * 1024 == profile.needed_bytes
    assert (
        profile.bound == "memory" and 0 < profile.bound_seconds < profile.seconds == facts["cycles"] / facts["clock_hz"]
    )
    assert facts["total_seconds"] == pytest.approx(profile.seconds + profile.transfer_seconds)
    assert (facts["instruction_bytes"] > 0) == (target == "mncore")
    shares = {line["source"][:6]: line["share"] for line in facts["lines"]}
    assert shares["y = np"] > shares.get("return", 0) and sum(
        line["share"] for line in facts["lines"]
    ) == pytest.approx(1)
    assert profile.bottleneck in repr(profile) and "<img" not in profile._repr_html_() + profile.program._repr_html_()


@chips
def test_data_changes_only_the_transfers(target):
    x = np.ones(SPEC.shape, np.float32)
    blind, given, resident = (two_lines.on(target).profile(a) for a in (SPEC, x, accelc.to_device(x, target)))
    assert blind.cycles == given.cycles and resident.transfer_bytes == 0 < given.transfer_bytes


@pytest.mark.parametrize("target", ["mncore", "wormhole", accelc.Mesh("mncore", 2), accelc.Mesh("n300")])
def test_trace(target, tmp_path):
    profile = accelc.kernel(lambda x: accelc.reshard(x, (0, 0)).sum(0), target=target).profile(SPEC)
    profile.save_trace(tmp_path / "trace.json")
    spans = [event for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"] if event["ph"] == "X"]
    assert len(spans) > 2 and max(span["ts"] + span["dur"] for span in spans) == pytest.approx(
        profile.seconds * 1e6, 1e-3
    )


@chips
def test_the_page_in_a_browser(target, tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    chromium = shutil.which("chromium") or pytest.skip("needs chromium on the PATH")
    two_lines.compile(SPEC, target=target).profile().save_html(tmp_path / "page.html")
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium).new_page()
        problems = []
        page.on("pageerror", problems.append)
        page.on("request", lambda request: request.url.startswith(("file:", "data:")) or problems.append(request.url))
        page.goto((tmp_path / "page.html").as_uri())
        page.wait_for_selector("body[data-ready]")
        page.click("#source .row >> nth=0")
        page.wait_for_selector("#view .row.chosen")
        assert "test_profile.py" in page.inner_text("#view") and "onerror" in page.inner_text("#source")
        assert page.locator("#roofline circle").count() == 1
        assert page.locator("#view .slot" if target == "mncore" else "svg.heat rect").count() >= 64
        assert not problems and page.title() == f"two_lines on {target}"
