"""A run in MLflow: in a store of plain files, or on the server of `MLFLOW_TRACKING_URI`."""

from __future__ import annotations

import os
import pathlib
import shutil
from collections.abc import Callable, Iterable
from typing import Any

from stepwatch._runfile import secrets
from stepwatch._views.exports import need
from stepwatch._views.exports.scalars import Point
from stepwatch._views.exports.tracker import Destination, TrackerError, environment

_BATCH = 1000  # the most metrics that MLflow takes in one request
_PASSING = (408, 429, 500, 502, 503, 504)  # those that its client retries; a dead link is a 500
_DEFAULTS = {
    "MLFLOW_ALLOW_FILE_STORE": "true",  # its other stores need a database
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",  # its own 7 are four minutes without a word
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}


def _first_cause(error: BaseException) -> BaseException:
    """Returns the error, such as "Connection refused", that four libraries have each wrapped."""
    return _first_cause(error.__context__) if error.__context__ else error


class MLflow:
    def __init__(self, to: Destination) -> None:
        self._to = to
        uri = (
            os.environ.get("MLFLOW_TRACKING_URI") if to.server else pathlib.Path(to.folder).as_uri()
        )
        if not uri:
            raise ValueError("set MLFLOW_TRACKING_URI to the address of the MLflow server")
        with environment(_DEFAULTS):
            self._mlflow = need("mlflow", "mlflow-skinny")
        self._client = client = self._ask(self._mlflow.MlflowClient, uri)
        if to.own_run:
            self._run = self._ask(client.get_run, to.own_run["id"]).info
        else:
            self._run = self._ask(client.create_run, self._experiment(), run_name=to.name).info
        on_server = f"the run {self._run.run_id} at {secrets.mask(uri)}"
        self.place = on_server if to.server else to.folder

    def _experiment(self) -> str:
        settings = os.environ if self._to.server else dict[str, str]()
        if given := settings.get("MLFLOW_EXPERIMENT_ID"):
            return given
        name = settings.get("MLFLOW_EXPERIMENT_NAME") or "stepwatch"

        def find_or_create() -> str:
            found = self._client.get_experiment_by_name(name)
            return str(found.experiment_id if found else self._client.create_experiment(name))

        return str(self._ask(find_or_create))

    def _ask(self, call: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        errors = self._mlflow.exceptions

        def request() -> Any:
            try:
                with environment(_DEFAULTS):
                    return call(*arguments, **options)
            except errors.MlflowException as error:
                # Of an error in the settings too, the status is 500.
                was_sent = isinstance(error, errors.RestException) or "API request" in str(error)
                may_pass = was_sent and error.get_http_status_code() in _PASSING
                cause = _first_cause(error) if may_pass else error
                raise TrackerError("MLflow", cause, may_pass) from error

        return self._to.server.ask(request) if self._to.server else request()

    def write(self, points: Iterable[Point]) -> None:
        metrics = [
            self._mlflow.entities.Metric(tag, value, round(point.unix_time * 1e3), point.step)
            for point in points
            for tag, value in point.values.items()
        ]
        for first in range(0, len(metrics), _BATCH):
            batch = metrics[first : first + _BATCH]
            self._ask(self._client.log_batch, self._run.run_id, batch, synchronous=True)

    def close(self) -> None:
        if not self._to.own_run:
            self._ask(self._client.set_terminated, self._run.run_id)

    def discard(self) -> None:
        if not self._to.server:
            shutil.rmtree(os.path.join(self._to.folder, self._run.experiment_id, self._run.run_id))
        elif not self._to.own_run:
            self._ask(self._client.delete_run, self._run.run_id)
