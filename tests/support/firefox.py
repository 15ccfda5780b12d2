"""Lets Selenium drive Firefox. Debian has no geckodriver, so this speaks Marionette, whose
commands are WebDriver's under other names, each sent as LENGTH:JSON."""
import contextlib
import json
import os
import socket

from support.servers import free_ports, serving

COMMANDS = {
    "newSession": "NewSession", "get": "Navigate", "refresh": "Refresh", "goBack": "Back",
    "findElement": "FindElement", "findElements": "FindElements", "clickElement": "ElementClick",
    "getElementText": "GetElementText", "getElementRect": "GetElementRect",
    "w3cExecuteScript": "ExecuteScript", "actions": "PerformActions",
    "setWindowRect": "SetWindowRect"}
OFFLINE = {"network.dns.disabled": True, "network.connectivity-service.enabled": False,
           "network.captive-portal-service.enabled": False, "network.trr.mode": 5}


class Marionette:
    def __init__(self, stream):
        self.stream = stream
        self.receive()  # the greeting

    def receive(self):
        length = b"".join(iter(lambda: self.stream.read(1) or b":", b":"))
        return json.loads(self.stream.read(int(length)))

    def execute(self, command, parameters):
        parameters = {} if command == "newSession" else parameters
        message = json.dumps([0, 1, f"WebDriver:{COMMANDS[command]}", parameters]).encode()
        self.stream.write(b"%d:%s" % (len(message), message))
        self.stream.flush()
        _, _, error, result = self.receive()
        assert not error, error
        return result if isinstance(result, dict) and "value" in result else {"value": result}


@contextlib.contextmanager
def firefox(profile, downloads):
    """Gives a command executor for selenium.webdriver.Remote."""
    port, = free_ports(1)
    preferences = {**OFFLINE, "marionette.port": port, "browser.download.folderList": 2,
                   "browser.download.dir": str(downloads),
                   "browser.download.alwaysOpenPanel": False}
    (profile / "user.js").write_text("".join(
        f"user_pref({json.dumps(name)}, {json.dumps(value)});\n"
        for name, value in preferences.items()))
    command = ["firefox-esr", "--headless", "--marionette", "--no-remote", "--profile", profile]
    with serving(command, profile / "log", "Listening on port",
                 env={**os.environ, "HOME": str(profile)}):
        with socket.create_connection(("127.0.0.1", port), 120) as connection:
            with connection.makefile("rwb") as stream:
                yield Marionette(stream)
