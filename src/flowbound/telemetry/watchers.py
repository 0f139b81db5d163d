"""Which watchers a worker gets. With none configured, its activities pay nothing for them."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from temporalio.runtime import Runtime

from flowbound.errors import InvalidInput
from flowbound.settings import Settings
from flowbound.telemetry.metrics import Metrics
from flowbound.telemetry.watching import Watcher

_OTLP_ENDPOINTS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")


@contextmanager
def watchers(settings: Settings) -> Iterator[list[Watcher]]:
    with ExitStack() as stack:
        wanted: list[Watcher] = [Metrics(Runtime.default().metric_meter)] if settings.metrics_address else []
        if any(map(os.environ.get, _OTLP_ENDPOINTS)):
            try:
                from flowbound.telemetry.traces import exporting_traces
            except ModuleNotFoundError:
                raise InvalidInput("An OTLP endpoint is set, and traces need Flowbound's `otel` extra.") from None
            wanted.append(stack.enter_context(exporting_traces()))
        yield wanted
