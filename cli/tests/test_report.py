"""The report, in headless Chromium. Screenshots go to target/screenshots."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys

SCREENSHOTS = Path(__file__).resolve().parents[2] / "target/screenshots"
NETWORK = """graph network(x: f32[1, 32, 16, 16]) -> (y, flipped) {
  c = conv(x, random(f32[32, 32, 3, 3], seed = 1, scale = 0.1), pads = 1)
  scaled = c * reshape(random(f32[32], seed = 2), [32, 1, 1])
  unused = exp(c)
  active = relu(scaled)
  y = max_pool(active, size = 2, strides = 2)
  flipped = slice(active, [1, 32, 16, 8], starts = [0, 0, 0, 7], steps = [1, 1, 1, -1])
}"""


def graphshot(*words):
    return subprocess.check_output([sys.executable, "-m", "graphshot", *map(str, words)])


@pytest.fixture(scope="module")
def browser():
    program, driver = shutil.which("chromium"), shutil.which("chromedriver")
    assert program and driver, "install Debian's chromium and chromium-driver: `make browser`"
    options = webdriver.ChromeOptions()
    options.binary_location = program
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    flags = "headless disable-gpu disable-quic disable-component-update window-size=1440,1000"
    flags += " disable-background-networking disable-dev-shm-usage" + " no-sandbox" * (
        os.geteuid() == 0
    )
    for flag in [*flags.split(), "host-resolver-rules=MAP * ~NOTFOUND"]:
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser


class Page:
    def __init__(self, browser, folder):
        self.browser, self.model, self.path = browser, folder / "model.gsir", folder / "page.html"

    def open(self, program, *flags):
        self.model.write_text(program)
        graphshot("report", self.model, "-o", self.path, "--arch", "sm_90a", *flags)
        self.browser.get(self.path.as_uri())

    def all(self, selector):
        return self.browser.find_elements(By.CSS_SELECTOR, selector)

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map((x) => x.textContent)"
        return self.browser.execute_script(script, selector)

    def choose(self, selector, text):
        index = next(at for at, own in enumerate(self.texts(selector)) if text in own)
        self.all(selector)[index].click()
        return self.texts("#details")[0]


@pytest.fixture
def page(browser, tmp_path, request):
    yield Page(browser, tmp_path)
    SCREENSHOTS.mkdir(parents=True, exist_ok=True)
    browser.save_screenshot(SCREENSHOTS / f"{request.node.name}.png")
    # A script's error is logged, and so is a fetch that the page's policy blocks.
    assert browser.get_log("browser") == []


def test_each_op_leads_to_its_kernel_its_rules_and_its_source(page):
    page.open(NETWORK)
    assert page.texts(".op bdi") == ["x", "c", "scaled", "unused", "active", "y", "flipped"]
    assert page.texts(".removed") == ["unused"]
    assert "Not fused, since it is an output" in page.texts("#details")[0]

    assert "scale_into_weights" in page.choose(".op", "scaled")
    details = page.choose("#details button", "conv+relu")
    assert page.texts(".op.chosen bdi") == ["c", "scaled", "active"]
    assert 'extern "C" __global__' in details
    emitted = graphshot("compile", page.model, "--arch", "sm_90a", "--emit", "cuda").decode()
    assert all(part.strip() in emitted for part in page.texts("pre")[0].split("\n\n"))

    page.choose("nav button", "After rewriting")
    assert page.texts(".op b") == ["input", "conv", "relu", "max_pool", "slice"]
    assert "since it is an output" in page.choose(".kernel", "not fused")


def test_the_arena_and_the_timeline_lead_to_kernels(page, tmp_path):
    page.open(NETWORK)
    [block] = page.texts("#arena rect")
    assert "32.8 kB at offset 0, last read by kernel 2" in block and not page.all("#timeline")

    graphshot("compile", page.model, "--arch", "sm_90a", "-o", tmp_path / "model.shot")
    nodes = json.loads(graphshot("inspect", tmp_path / "model.shot", "--json"))["nodes"]
    nodes = [node | {"us": time} for node, time in zip(nodes, [6, 3, -0.1], strict=True)]
    profile = tmp_path / "profile.json"
    profile.write_text(json.dumps({"device": "a mock", "target": "sm_90a", "nodes": nodes}))
    page.open(NETWORK, "--profile", profile)
    first, second, _ = page.all("#timeline rect")
    assert first.rect["width"] == pytest.approx(2 * second.rect["width"], abs=2)
    second.click()
    assert "max_pool" in page.texts(".kernel.chosen")[0] and "3.0 µs" in page.texts("#details")[0]


def test_names_stay_text(page):
    names = ["</script><b id=markup>", "<!--<script>", "<img src=x>&amp;{data}", "naïve \"'"]
    page.open(
        "graph g(`{0}`: f32[4]) -> (`{3}`) {{\n`{1}` = exp(`{0}`)\n`{2}` = sin(`{1}`)\n`{3}` = cos(`{2}`)\n}}".format(
            *names
        )
    )
    assert page.texts(".op bdi") == names
    details = page.choose(".kernel", "exp")
    assert all(name in details for name in names[1:]) and not page.all("#markup, img")


def test_two_thousand_nodes_make_a_small_page(page):
    lines = ["graph deep(x0: f32[8, 16]) -> (x500) {"]
    for n in range(1, 501):
        lines += [
            f"product{n} = matmul(x{n - 1}, random(f32[16, 16], seed = {n}))",
            f"biased{n} = product{n} + 1\nbent{n} = tanh(biased{n})\nx{n} = bent{n} + x{n - 1}",
        ]
    page.open("\n".join([*lines, "}"]))
    assert (len(page.texts(".op")), len(page.texts(".kernel"))) == (2001, 500)
    assert page.path.stat().st_size < 2_000_000
    assert page.browser.execute_script("return document.querySelectorAll('*').length") < 20_000

    page.all("#search")[0].send_keys("bent499")
    assert page.texts(".found bdi") == ["bent499"]
    page.choose(".found", "bent499")
    page.choose("#details button", "498")
    page.all("#graph")[0].send_keys(Keys.ARROW_DOWN)
    assert "bent500" in page.texts(".op.chosen bdi")


def test_a_loop_shows_its_body(page):
    page.open(
        "graph g(a: f32[1000000]) -> (x) {\nx = a\nwhile reduce_max(x) < 9 {\nbent = exp(x)\nx = x + bent\n}\n}"
    )
    assert any("bent" in name for name in page.texts(".op bdi")) and not page.all(".removed")
    assert "while" in page.texts(".op b")
    details = page.choose(".kernel", "exp")
    assert "Is inside" in details and "__global__" in details


def test_a_program_with_no_work_has_a_page(page):
    page.open("graph g(x: f32[0]) -> (y = x) {}")
    assert page.texts(".op bdi") == ["x"] and not page.all(".kernel")


def test_each_kernel_has_the_figures_that_inspect_gives(page):
    page.open(NETWORK)
    assert "Slowest kernels, by estimate" in page.texts("#details")[0]
    plan = json.loads(graphshot("inspect", page.model, "--arch", "sm_90a", "--kernels", "--json"))
    assert f"estimate{plan['estimate_us']:.1f} µs" in page.texts("#figures")[0]
    conv, details = plan["nodes"][0], page.choose(".kernel", "conv")
    assert f"{conv['flops']:,} operations" in details and f"{conv['bytes'] / 1e3:.1f} kB" in details
    assert f"estimate {conv['estimate_us']:.1f} µs" in details
