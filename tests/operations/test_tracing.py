import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Status

from tests.support.client import message
from tests.support.tools import eventually

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


class Collector(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.exports.append((self.path, self.rfile.read(int(self.headers["content-length"]))))
        self.send_response(self.server.status)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def collector():
    with HTTPServer(("127.0.0.1", 0), Collector) as server:
        server.exports, server.status, server.url = [], 200, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield server
        server.shutdown()


def texts(attributes):
    return {each.key: each.value.string_value for each in attributes}


def test_each_call_is_a_span_in_the_callers_trace_with_no_sql_or_token(own_deployment, collector):
    gateway = own_deployment.serve(GATEPOST_OTEL_ENDPOINT=collector.url, OTEL_SERVICE_NAME="gatepost-eu")
    tenant = own_deployment.tenant("")
    caller, traceparent = tenant.caller(), {"traceparent": f"00-{TRACE}-{PARENT}-01"}
    reply = caller.post(message("tools/call", name="whoami"), traceparent)
    caller.rpc("tools/call", name="query", arguments={"statement": "select private_column"}, _meta=traceparent)
    gateway.stop()  # Sends what is still queued.

    assert {path for path, _ in collector.exports} == {"/v1/traces"}
    sent = b"".join(body for _, body in collector.exports)
    assert b"private_column" not in sent
    assert caller.token.encode() not in sent
    batches = ExportTraceServiceRequest.FromString(sent).resource_spans
    assert texts(batches[0].resource.attributes)["service.name"] == "gatepost-eu"
    good, bad = (span for batch in batches for scope in batch.scope_spans for span in scope.spans)
    for span in (good, bad):
        assert (span.name, span.trace_id.hex(), span.parent_span_id.hex()) == ("tools/call", TRACE, PARENT)
        assert texts(span.attributes)["gatepost.tenant"] == tenant.name
    assert texts(good.attributes)["gatepost.request_id"] == reply.headers["x-request-id"]
    assert (good.status.code, bad.status.code) == (Status.STATUS_CODE_OK, Status.STATUS_CODE_ERROR)


def test_a_failing_collector_is_logged_and_fails_no_call(own_deployment, collector):
    collector.status = 400
    gateway = own_deployment.serve(GATEPOST_OTEL_ENDPOINT=collector.url, OTEL_BSP_SCHEDULE_DELAY=20)
    caller = own_deployment.tenant().caller("ann")
    caller.call("whoami")
    eventually(lambda: '"logger":"opentelemetry' in gateway.log.read_text())
    assert caller.call("whoami")["actor"] == "ann"
