"""Headless Chromium, driven through its DevTools pipe."""

import base64
import json
import os
import shutil
import subprocess
from pathlib import Path
from typing import Any, Self

from .ports import HOST
from .waiting import WAIT_LIMIT

OTHER_NAME = "elsewhere.test"
"""In this browser, it leads to loopback."""

_FLAGS = [
    "--headless",
    "--remote-debugging-pipe",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--hide-scrollbars",
    f"--host-resolver-rules=MAP {OTHER_NAME} {HOST}, MAP * ~NOTFOUND, EXCLUDE {HOST}",
]


class Browser:
    """One tab. Chromium ends when its pipe closes, so it cannot outlive the test."""

    def __init__(self, directory: Path) -> None:
        program = shutil.which("chromium-headless-shell") or shutil.which("chromium")
        assert program, "Chromium is missing; run scripts/setup"
        flags = [*_FLAGS, f"--user-data-dir={directory / 'profile'}"]
        if os.geteuid() == 0:
            flags.append("--no-sandbox")
        with (directory / "chromium.out").open("wb") as log:
            self._process = subprocess.Popen(
                ["sh", "-c", 'exec "$@" 3<&0 4>&1 0</dev/null 1>&2', "sh", program, *flags],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
            )
        self._unread = b""
        self._calls = 0
        self._session: dict[str, str] = {}
        self.events: list[Any] = []
        tab = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", flatten=True, **tab)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.communicate(timeout=WAIT_LIMIT)

    def call(self, method: str, **parameters: object) -> Any:
        assert self._process.stdin and self._process.stdout
        self._calls += 1
        request = {"id": self._calls, "method": method, "params": parameters, **self._session}
        self._process.stdin.write(json.dumps(request).encode() + b"\0")
        self._process.stdin.flush()
        while True:
            while b"\0" not in self._unread:
                data = os.read(self._process.stdout.fileno(), 1 << 20)
                assert data, "Chromium has ended; see chromium.out"
                self._unread += data
            text, self._unread = self._unread.split(b"\0", 1)
            message = json.loads(text)
            if message.get("id") == self._calls:
                assert "error" not in message, message
                return message["result"]
            self.events.append(message)

    def resize(self, width: int, height: int) -> None:
        metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **metrics)

    def evaluate(self, expression: str) -> Any:
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def texts(self, selector: str) -> list[str]:
        nodes = f"document.querySelectorAll({json.dumps(selector)})"
        return list(self.evaluate(f"[...{nodes}].map((node) => node.textContent)"))

    def text(self, selector: str) -> str:
        return " ".join(self.texts(selector))

    def press(self, key: str, code: int) -> None:
        for kind in ("keyDown", "keyUp"):
            self.call("Input.dispatchKeyEvent", type=kind, key=key, windowsVirtualKeyCode=code)

    def tap(self, selector: str) -> None:
        node = f"document.querySelector({json.dumps(selector)})"
        self.evaluate(f"{node}.scrollIntoView({{block: 'center'}})")
        box = self.evaluate(f"{node}.getClientRects()[0].toJSON()")
        point = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
        self.call("Input.dispatchTouchEvent", type="touchStart", touchPoints=[point])
        self.call("Input.dispatchTouchEvent", type="touchEnd", touchPoints=[])

    def seen(self, method: str) -> list[Any]:
        return [event["params"] for event in self.events if event.get("method") == method]

    def screenshot(self, file: Path) -> None:
        file.write_bytes(base64.b64decode(self.call("Page.captureScreenshot")["data"]))
