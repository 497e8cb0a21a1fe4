"""The process that `ui` starts: MLflow's Flask application or Optuna's dashboard, behind a token.

MLflow's default server adds an assistant that runs commands. Its Flask application has none.
"""

import json
import logging
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from secrets import compare_digest
from threading import Thread
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from sqlalchemy import Engine, event
from werkzeug import Request, Response
from werkzeug.serving import make_server
from werkzeug.utils import redirect

HOST = "127.0.0.1"
# MLflow's charts reload their curves every 30 s, and have no setting for that interval. Its
# assistant's panel would open on the first visit, although the assistant is not served.
_PAGE_SCRIPT = """<script>{
  localStorage.setItem("mlflow.assistant.fab.autoOpenedOnFirstLoad_v1", "true");
  const setOriginalInterval = window.setInterval;
  window.setInterval = (handler, delay, ...rest) =>
    setOriginalInterval(handler, delay === 30000 ? 4000 : delay, ...rest);
}</script>"""


def require_token(
    application: WSGIApplication, token: str, port: int, home_path: str
) -> WSGIApplication:
    """Return `application`, restricted to same-origin requests that have `token`.

    The token can be in the URL, a bearer header, or a cookie that is named after `port`. The URL
    `/?token=...` sets that cookie, and redirects to `home_path`.
    """
    cookie_name = f"tst-search-token-{port}"  # browsers share a host's cookies among its ports

    def is_token(candidate: str | None) -> bool:
        return compare_digest((candidate or "").encode(errors="replace"), token.encode())

    def select_handler(request: Request) -> WSGIApplication:
        # A page on another local port is "same-site", so its requests carry the cookie.
        if request.origin not in (None, f"{request.scheme}://{request.host}"):
            return Response("Cross-origin requests are refused.\n", 403)
        has_url_token = is_token(request.args.get("token"))
        if has_url_token and request.path == "/":
            response = redirect(home_path)  # the browser keeps the URL's fragment
            response.set_cookie(cookie_name, token, httponly=True, samesite="Lax")
            return response
        header_token = request.authorization.token if request.authorization else None
        if has_url_token or is_token(header_token) or is_token(request.cookies.get(cookie_name)):
            return application
        return Response("Open the URL that `tst-search ui` printed, with its token.\n", 403)

    def dispatch_request(
        environ: WSGIEnvironment, start_response: StartResponse
    ) -> Iterable[bytes]:
        request = Request(environ, populate_request=False, shallow=True)
        return select_handler(request)(environ, start_response)

    return dispatch_request


def create_mlflow_application(settings: dict[str, Any]) -> tuple[WSGIApplication, str]:
    """Return MLflow's application for `settings`, and the URL fragment of its first page."""
    import mlflow
    from mlflow import server
    from mlflow.server.security import init_security_middleware

    from tst_search.tracking.experiments import find_experiment

    uri, experiment_id = settings["uri"], settings["experiment_id"]
    os.environ[server.BACKEND_STORE_URI_ENV_VAR] = uri
    os.environ[server.ARTIFACT_ROOT_ENV_VAR] = settings["artifact_root"]
    init_security_middleware(server.app)
    page = Path(server.app.root_path, server.REL_STATIC_DIR, "index.html").read_text()
    server.app.view_functions["serve"] = lambda: page.replace("<head>", f"<head>{_PAGE_SCRIPT}")
    if settings["is_read_only"]:
        event.listen(Engine, "connect", lambda database, _: database.execute("PRAGMA query_only=1"))
    if experiment_id is None:
        experiment = find_experiment(mlflow.MlflowClient(uri, uri), settings["search_id"])
        experiment_id = experiment and experiment.experiment_id
    run_list = f"/{experiment_id}/runs?{settings['view_query']}" if experiment_id else ""
    return server.app, f"#/experiments{run_list}"


def create_dashboard_application(settings: dict[str, Any]) -> tuple[WSGIApplication, str]:
    """Return Optuna's dashboard for `settings`, and the path of the study's page."""
    import optuna_dashboard  # type: ignore[import-untyped]
    from optuna.storages import RDBStorage

    storage = RDBStorage(settings["uri"])
    study_id = storage.get_study_id_from_name(settings["study_name"])
    return optuna_dashboard.wsgi(storage), f"/dashboard/studies/{study_id}"


def serve(settings: dict[str, Any]) -> None:
    """Serve on the inherited socket in `settings` until stdin closes. Print the URL's fragment."""
    home_path, fragment = "/", ""
    if "study_name" in settings:
        application, home_path = create_dashboard_application(settings)
    else:
        application, fragment = create_mlflow_application(settings)
    logging.getLogger("werkzeug").setLevel(logging.WARNING)  # its access log would hold the token
    port = settings["port"]
    application = require_token(application, settings["token"], port, home_path)
    server = make_server(HOST, port, application, threaded=True, fd=settings["socket"])
    Thread(target=server.serve_forever, daemon=True).start()
    print(json.dumps(fragment), flush=True)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # `ui` reads only that line
    sys.stdin.read()


if __name__ == "__main__":
    serve(json.loads(sys.stdin.readline()))
