"""A stand-in for Spark's REST API on loopback, for what a real driver cannot be made to do on cue."""

import json
import threading
import time
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit


def spark_time(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "GMT")


def task(task_id, start, ran_s=1.0, status="SUCCESS", **more):
    row = {"taskId": task_id, "index": task_id, "launchTime": spark_time(start), "duration": round(1000 * ran_s)}
    return row | {"status": status, "executorId": "1", "host": "h1", "taskLocality": "PROCESS_LOCAL"} | more


class FakeSpark:
    """One application with one active stage. A test changes `tasks` and the rest between polls."""

    def __init__(self):
        self.tasks, self.size, self.status, self.completed = [], 10, "ACTIVE", False
        self.applications = ["app-1"]
        self.ended_stages = 0
        """Further stages, each of one task."""
        self.instead = None
        """A status, headers and a body to answer everything with."""
        self.authorizations = []
        self.clock_ahead_s = 0

    def __enter__(self):
        spark = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                spark.authorizations.append(self.headers["Authorization"])
                status, headers, body = spark.instead(self.path) if spark.instead else spark._answer(self.path)
                self.send_response(status)
                for name, value in headers.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body.encode())

            def date_time_string(self, timestamp=None):
                return super().date_time_string(time.time() + spark.clock_ahead_s)

            def log_message(self, *arguments):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *failure):
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, address):
        parts = urlsplit(address)
        query = dict(parse_qsl(parts.query))
        attempts = [{"startTimeEpoch": 1, "lastUpdatedEpoch": 1, "completed": self.completed}]
        stage = {"status": self.status, "stageId": 0, "attemptId": 0, "numTasks": self.size, "name": "count"}
        tasks = [each for each in self.tasks if "status" not in query or each["status"] == "RUNNING"]
        ended = [stage | {"status": "COMPLETE", "stageId": n + 1, "numTasks": 1} for n in range(self.ended_stages)]
        replies = {
            **{f"/app-1/stages/{each['stageId']}/0/taskList": [task(0, 1e9)] for each in ended},
            "": [{"id": name, "attempts": attempts} for name in self.applications],
            "/app-1": {"id": "app-1", "attempts": attempts},
            "/app-1/environment": {"sparkProperties": [["spark.master", "yarn"], ["spark.my.secret", "x"]]},
            "/app-1/executors": [],
            "/app-1/stages": [stage] if query.get("status") == "active" else [stage, *ended],
            "/app-1/stages/0/0/taskList": tasks[int(query.get("offset", 0)) :][: int(query.get("length", 20))],
        }
        reply = replies.get(parts.path.removeprefix("/api/v1/applications"))
        return (404, {}, "") if reply is None else (200, {}, json.dumps(reply))
