"""`stepwatch watch --web`: one run's page, on loopback, for whoever has its address."""

from __future__ import annotations

import contextlib
import dataclasses
import gzip
import json
import os
import secrets
import threading
import time
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl

import click

from stepwatch._analysis.live.live_run import LiveRun
from stepwatch._analysis.process import Readers
from stepwatch._api.report import Report, read_report, rest_after
from stepwatch._runfile.format import RunFileError
from stepwatch._views.html import page

_ADDRESS = "127.0.0.1"
_POLL_S = 0.5


class _PageServer(ThreadingHTTPServer):
    shown: tuple[page.PageState, page.Content]  # replaced as one: requests come on other threads
    token: str  # every user of the machine can reach a port on loopback

    def show(self, report: Report, trouble: str | None = None) -> None:
        data, goes_on = report._data, report._data.status == "running"
        if trouble:
            data = dataclasses.replace(data, status="lost")
        version = os.urandom(8).hex()  # a page may outlive this server, and meet the next
        state = page.PageState(data.name, page.title_of(data), version, goes_on, trouble)
        self.shown = state, page.content_of(report._job, data)

    def follow(self, report: Report, path: str, readers: Readers) -> None:
        """Keeps the page current: a long run now and then, but at once when it hangs or ends."""
        live = LiveRun(path, only=path if os.path.isfile(path) else None)
        due, known = 0.0, None
        while self.shown[0].goes_on:
            time.sleep(_POLL_S)
            try:
                now = live.refresh()
                seen = now and (now.status, bool(now.progress.hang))
                if seen != known or time.monotonic() >= due:
                    began, known = time.monotonic(), seen
                    self.show(report := read_report(path, readers.read))
                    due = time.monotonic() + rest_after(time.monotonic() - began)
            except Exception as error:  # whatever it is, the page must not pass for live
                due = 0.0
                if not self.shown[0].trouble:
                    self.show(report, _trouble(path, error))


def _trouble(path: str, error: Exception) -> str:
    cause = error if isinstance(error, RunFileError) else repr(error)
    what = f"The run can't be read: {cause}" if os.path.exists(path) else f"{path} was removed"
    return f"{what}. This is how the run was last seen."


class _Handler(BaseHTTPRequestHandler):
    server: _PageServer

    def do_GET(self) -> None:
        (state, content), (path, _, query) = self.server.shown, self.path.partition("?")
        asked = dict(parse_qsl(query))
        if not secrets.compare_digest(asked.get("token", "").encode(), self.server.token.encode()):
            why = "Open the address that stepwatch watch printed, with its token"
            self.send_error(HTTPStatus.FORBIDDEN, explain=why)
        # Another site can point its own name at 127.0.0.1, but the browser then sends that name.
        elif self.headers.get("Host", "").partition(":")[0] not in (_ADDRESS, "localhost"):
            self.send_error(HTTPStatus.FORBIDDEN)
        elif path == "/":
            self._send("text/html", page.of_content(content, state.title, state))
        elif path == "/update":
            news = None if asked.get("after") == state.version else vars(content)
            self._send("application/json", json.dumps({"state": vars(state), "content": news}))
        else:
            self.send_error(HTTPStatus.NOT_FOUND)

    def _send(self, kind: str, text: str) -> None:
        body = text.encode()
        with contextlib.suppress(ConnectionError):
            self.send_response(HTTPStatus.OK)
            if "gzip" in self.headers.get("Accept-Encoding", ""):  # it may go through a tunnel
                body = gzip.compress(body, compresslevel=1)
                self.send_header("Content-Encoding", "gzip")
            self.send_header("Content-Type", f"{kind}; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Cache-Control", "no-store")
            self.send_header("Referrer-Policy", "no-referrer")
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Logs nothing: a line for each refresh would be a flood."""


def serve(path: str, port: int) -> None:
    readers = Readers()
    report = read_report(path, readers.read)
    try:
        server = _PageServer((_ADDRESS, port), _Handler)
    except OSError as error:
        raise click.UsageError(f"can't serve on port {port}: {error.strerror}") from None
    with server:
        server.token = secrets.token_hex(24)
        server.show(report)
        threading.Thread(target=server.follow, args=(report, path, readers), daemon=True).start()
        address = f"http://{_ADDRESS}:{server.server_port}/?token={server.token}"
        print(f"{address} (Ctrl-C stops it)", flush=True)
        with contextlib.suppress(KeyboardInterrupt):
            server.serve_forever()
