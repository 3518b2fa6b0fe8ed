"""A person's Firefox, outside the sandbox. Playwright drives only its own build of it, so this uses Selenium."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager

import pytest
from selenium.webdriver import Firefox, FirefoxOptions, FirefoxService

ELEMENT_TIMEOUT = 90
PREFERENCES: dict[str, str | int | bool] = {
    # Every name is loopback, so a test can use any domain and nothing leaves the machine.
    "network.dns.forceResolve": "127.0.0.1",
    "network.proxy.type": 0,
    "network.trr.mode": 5,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "app.normandy.enabled": False,
    "browser.region.network.url": "",
    "browser.safebrowsing.malware.enabled": False,
    "browser.safebrowsing.phishing.enabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "dom.push.connection.enabled": False,
    "extensions.getAddons.cache.enabled": False,
    "extensions.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    "security.OCSP.enabled": 0,
}


@contextmanager
def open_firefox() -> Iterator[Firefox]:
    """It accepts any certificate, and `find_element` waits for its element."""
    program, driver = shutil.which("firefox-esr"), shutil.which("geckodriver")
    assert program, "firefox-esr is not on PATH: run `e2e/bin/install test`"
    assert driver, "geckodriver is not on PATH: run `e2e/bin/install tools`"
    options = FirefoxOptions()
    options.binary_location = program
    options.accept_insecure_certs = True
    options.add_argument("--headless")
    for name, value in PREFERENCES.items():
        options.set_preference(name, value)
    # With a driver named, Selenium downloads nothing and reports nothing.
    with Firefox(options, FirefoxService(driver)) as browser:
        browser.set_window_size(1280, 900)
        browser.implicitly_wait(ELEMENT_TIMEOUT)
        yield browser


@pytest.fixture(scope="module")
def firefox() -> Iterator[Firefox]:
    """Import it into a test's module or conftest.py."""
    with open_firefox() as browser:
        yield browser
