"""Tests against torch and real weights. `make test-peers` runs them."""

import os
import shutil

import pytest

from models.config import LoraConfig
from tests import tiny

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHROMIUM_FLAGS = [
    "--headless=new",
    *["--no-sandbox"] * (os.geteuid() == 0),  # it cannot make one as root
    "--disable-dev-shm-usage",
    "--disable-gpu",
    "--window-size=1280,900",
    # Nothing goes beyond loopback.
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-pings",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@pytest.fixture(scope="session")
def smollm2():
    return tiny.load(SMOLLM2, LoraConfig())


@pytest.fixture(scope="session")
def browser():
    """Selenium on headless Chromium. `get_log("browser")` gives the console's messages since it was last called."""
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        pytest.skip("needs chromium and chromedriver: apt-get install chromium chromium-driver")
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    for flag in CHROMIUM_FLAGS:
        options.add_argument(flag)
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("SE_CHROMEDRIVER", raising=False)
        for name in ("SE_OFFLINE", "SE_AVOID_STATS"):  # though Selenium Manager is not run, given both paths
            patch.setenv(name, "true")
        opened = webdriver.Chrome(options, webdriver.ChromeService(driver))
    with opened:
        yield opened
