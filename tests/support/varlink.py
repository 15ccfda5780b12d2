"""A Varlink client that shares no code with perftape, and checks values against a description."""
import json
import re
import socket


class Connection:
    def __init__(self, path):
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.connect(str(path))
        self.socket.settimeout(60)
        self.input = b""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def send(self, method, parameters=None, **flags):
        method = method if "." in method else "io.perftape." + method
        message = {"method": method, "parameters": parameters or {}, **flags}
        self.socket.sendall(json.dumps(message).encode() + b"\0")

    def receive(self):
        """The next message, or None at the end."""
        while b"\0" not in self.input:
            try:
                chunk = self.socket.recv(65536)
            except ConnectionResetError:
                chunk = b""
            if not chunk:
                return None
            self.input += chunk
        message, self.input = self.input.split(b"\0", 1)
        return json.loads(message)

    def call(self, method, parameters=None, **flags):
        self.send(method, parameters, **flags)
        return self.receive()


class Interface:
    """The types and the methods' results of an interface description."""

    def __init__(self, description):
        self.tokens = re.findall(r"->|\[string\]|\[\]|[\w.]+|\S", re.sub(r"#.*", "", description))
        self.types, self.results = {}, {}
        assert self.take() == "interface"
        self.name = self.take()
        while self.tokens:
            keyword, name, body = self.take(), self.take(), self.parse_type()
            assert keyword in ("type", "method", "error") and re.fullmatch(r"[A-Z][a-zA-Z]*", name)
            if keyword == "method":
                assert self.take() == "->"
                self.results[name] = self.parse_type()
            else:
                self.types[name] = body

    def take(self):
        return self.tokens.pop(0)

    def parse_type(self):
        token = self.take()
        if token in ("?", "[]", "[string]"):
            return token, self.parse_type()
        if token != "(":
            return token
        members = {}
        while (name := self.take()) != ")":
            if name != ",":
                has_type = self.tokens[0] == ":" and self.take()
                members[name] = self.parse_type() if has_type else None
        return set(members) if None in members.values() else members

    def check(self, value, kind):
        plain = {"int": int, "float": (int, float), "string": str, "bool": bool}
        if isinstance(kind, str):
            if kind not in plain:
                return self.check(value, self.types[kind])
            assert isinstance(value, plain[kind]), (value, kind)
        elif isinstance(kind, set):
            assert value in kind
        elif isinstance(kind, dict):
            assert set(value) <= set(kind), value
            for name, member in kind.items():
                self.check(value.get(name), member)
        elif kind[0] == "?":
            value is None or self.check(value, kind[1])
        else:
            for item in value if kind[0] == "[]" else value.values():
                self.check(item, kind[1])
