"""Starts Debian's Chromium for Selenium, headless and without a network."""
import os
import shutil


def chromium():
    from selenium import webdriver  # only those who need a browser need Selenium

    options = webdriver.ChromeOptions()
    for argument in ("--headless=new", "--disable-gpu", "--window-size=1300,1100",
                     "--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND",
                     *["--no-sandbox"] * (os.geteuid() == 0)):
        options.add_argument(argument)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    service = webdriver.chrome.service.Service(shutil.which("chromedriver"))
    return webdriver.Chrome(service=service, options=options)
