"""`evoladder watch`: serve the page on loopback, and pass its orders on to the searches.

Other users of the machine can reach the port, and other sites can make the browser call it. So
every request needs the token, which is printed once and is in no cookie, file or command line. It
must also name this machine as its host, and come from no other origin.
"""

import gc
import json
import os
import re
import secrets
import shlex
import socket
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.types import ASGIApp, Receive, Scope, Send

from evaluators.errors import InputError
from evo.core.errors import SearchFailed
from evo.reports.page.render import comparison, live_page, names_of
from evo.reports.page.view import RunView, first_glance
from evo.session import orders
from evo.store.directory import RunDirectory

LOOPBACK = "127.0.0.1"
PATIENCE_SECONDS = 0.5
"""A request waits this long for the histories to be read, and then gets a first glance."""

# An SSH tunnel may have another port at its near end.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d{1,5})?")
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def serve(directories: Sequence[RunDirectory], port: int, with_samples: bool) -> None:
    """Print the page's address, and serve it until a signal comes."""
    if not 0 <= port < 2**16:
        raise InputError(f"--port must be from 1 to 65535, not {port}")
    site, token = _Site(directories, with_samples), secrets.token_urlsafe(24)
    try:
        listener = socket.create_server((LOOPBACK, port))
    except OSError as error:
        why = os.strerror(error.errno or 0)
        raise InputError(f"cannot listen on port {port}: {why}. Choose another.") from None
    with listener:
        port = listener.getsockname()[1]
        print(f"http://{LOOPBACK}:{port}/{token}/", flush=True)
        tunnel = f"ssh -N -L {port}:{LOOPBACK}:{port} {shlex.quote(socket.gethostname())}"
        print(f"Whoever has that address can steer. From afar, run: {tunnel}", file=sys.stderr)
        threading.Thread(target=site.read, daemon=True).start()
        routes = [
            Route("/", site.page),
            Route("/updates", site.updates),
            Route("/verdict", site.verdict),
            Route("/orders", site.order, methods=["POST"]),
        ]
        app = _Guard(Starlette(routes=[Mount(f"/{token}", routes=routes)]), token)
        # A log of requests would hold the token.
        settings: dict[str, Any] = {"access_log": False, "log_level": "warning", "ws": "none"}
        settings |= {"lifespan": "off", "proxy_headers": False, "timeout_graceful_shutdown": 1}
        uvicorn.Server(uvicorn.Config(app, **settings)).run([listener])


class _Guard:
    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = PlainTextResponse("Use the whole address that evoladder printed.", 403, _HEADERS)
        await (self._app if self._allows(scope) else refusal)(scope, receive, send)

    def _allows(self, scope: Scope) -> bool:
        headers = Headers(scope=scope)
        host, given = headers.get("host", ""), scope["raw_path"].lstrip(b"/").partition(b"/")[0]
        # A link may open the page, as from a terminal in the browser. Its opener sees nothing.
        is_a_link = scope["method"] == "GET" and headers.get("sec-fetch-dest") == "document"
        return bool(
            secrets.compare_digest(given, self._token)
            and _OWN_HOST.fullmatch(host)
            and headers.get("origin", f"http://{host}") == f"http://{host}"
            and (headers.get("sec-fetch-site", "none") in ("none", "same-origin") or is_a_link)
        )


class _Site:
    def __init__(self, directories: Sequence[RunDirectory], with_samples: bool) -> None:
        self._directories, self._with_samples = directories, with_samples
        self._names = names_of(directories)
        self._html = live_page(directories)  # this refuses a directory that has no search
        self._views: list[RunView] = []
        self._reading = threading.Lock()

    def read(self) -> None:
        with self._reading, suppress(InputError, SearchFailed, OSError):  # a request will say so
            self._read()

    def page(self, request: Request) -> Response:
        content = self._html.encode(errors="backslashreplace")
        return Response(content, headers=_HEADERS, media_type="text/html")

    def updates(self, request: Request) -> Response:
        return _answer(lambda: self._updates(json.loads(request.query_params.get("seen", "[]"))))

    def verdict(self, request: Request) -> Response:
        def explained() -> object:
            run, candidate = (int(request.query_params[name]) for name in ("run", "id"))
            with self._reading:
                return self._views[run].verdict(candidate)

        return _answer(explained)

    async def order(self, request: Request) -> Response:
        body = await request.body()
        return await run_in_threadpool(_answer, lambda: self._order(**json.loads(body)))

    def _read(self) -> None:
        for run in list(zip(self._names, self._directories, strict=True))[len(self._views) :]:
            self._views.append(RunView(*run, True, self._with_samples))
            gc.freeze()  # or each full collection would walk the whole history

    def _updates(self, seen: list[list[Any]]) -> object:
        is_read = len(self._views) == len(self._names)
        if not self._reading.acquire(timeout=-1 if is_read else PATIENCE_SECONDS):
            return {"runs": list(map(first_glance, self._names, self._directories))}
        try:
            self._read()
            seen = seen + [[]] * (len(self._views) - len(seen))
            runs = [view.update(*known) for view, known in zip(self._views, seen, strict=True)]
            return {"runs": runs, "comparison": comparison(self._views)}
        finally:
            self._reading.release()

    def _order(self, run: int, kind: str, text: str = "", job: int | None = None) -> object:
        """The text is what would follow `evoladder set DIR` or `evoladder add DIR`."""
        directory = self._directories[run]
        if kind == "stop":
            return {"message": orders.stop(directory, job).message}
        if not str.strip(text):
            raise InputError("nothing is given")
        words = [text] if text.lstrip().startswith("{") else shlex.split(text)
        if kind == "add":
            return {"message": orders.add(directory, orders.typed(words)).message}
        if kind == "set":
            return {"message": orders.set_limits(directory, orders.typed_limits(words)).message}
        raise InputError(f"there is no order {kind!r:.40}")


def _answer(find: Callable[[], object]) -> Response:
    try:
        status, content = 200, find()
    except (InputError, SearchFailed, OSError) as error:
        status, content = 409, {"message": str(error)}
    except (ValueError, TypeError, LookupError) as error:
        status, content = 400, {"message": f"the request makes no sense: {error}"}
    return Response(
        json.dumps(content, separators=(",", ":")), status, _HEADERS, "application/json"
    )
