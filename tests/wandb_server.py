"""A stand-in for W&B's server on the loopback address: enough for the real client to log runs and run a grid sweep."""

import gzip
import itertools
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import yaml


class Server(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.history, self.trials, self.config, self.projects = {}, [], "", set()
        self.connections = 0
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def verify_request(self, *_):
        self.connections += 1
        return True

    def answer(self, operation, variables):
        project = {"id": "1", "name": variables.get("project") or "test", "entity": {"id": "1", "name": "team"}}
        match operation:
            case "Viewer" | "GetViewer":
                return {
                    "viewer": {"id": "1", "entity": "team", "username": "team", "flags": "{}", "teams": {"edges": []}}
                }
            case "UpsertSweep":
                self.config = variables["config"]
                parameters = yaml.safe_load(self.config)["parameters"]
                grid = itertools.product(*(spec.get("values", [spec.get("value")]) for spec in parameters.values()))
                self.trials = [
                    {name: {"value": v} for name, v in zip(parameters, values, strict=True)} for values in grid
                ]
                return {
                    "upsertSweep": {"sweep": {"name": "sweep1", "project": project}, "configValidationWarnings": []}
                }
            case "SweepWithRuns":
                sweep = {"id": "1", "name": "sweep1", "state": "RUNNING", "config": self.config, "runs": {"edges": []}}
                return {"project": {"sweep": sweep}}
            case "CreateAgent":
                return {"createAgent": {"agent": {"id": "agent1"}}}
            case "Heartbeat":
                commands = []
                if self.trials and not json.loads(variables.get("runState") or "{}"):
                    program = yaml.safe_load(self.config)["program"]
                    commands = [
                        {
                            "type": "run",
                            "run_id": f"trial{len(self.trials)}",
                            "program": program,
                            "args": self.trials.pop(0),
                        }
                    ]
                return {"agentHeartbeat": {"agent": {"id": "agent1"}, "commands": json.dumps(commands)}}
            case "UpsertBucket":
                self.projects.add(variables.get("project"))
                bucket = {
                    "id": "1",
                    "name": variables.get("name") or "run",
                    "displayName": "run",
                    "config": "{}",
                    "project": project,
                }
                return {"upsertBucket": {"bucket": bucket, "inserted": True}}
            case "CreateRunFiles":
                files = [{"name": name, "uploadUrl": f"{self.url}/upload"} for name in variables["files"]]
                return {"createRunFiles": {"runID": "1", "uploadHeaders": [], "files": files}}
        return {}


class Handler(BaseHTTPRequestHandler):
    def body(self):
        data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        return gzip.decompress(data) if self.headers.get("Content-Encoding") == "gzip" else data

    def reply(self, content):
        data = json.dumps(content).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def do_PUT(self):
        self.body()
        self.reply({})

    def do_POST(self):
        if self.path.endswith("graphql"):
            request = json.loads(self.body())
            name = re.search(r"(?:query|mutation)\s+(\w+)", request["query"])
            return self.reply({"data": self.server.answer(name and name[1], request.get("variables") or {})})
        if self.path.endswith("file_stream"):
            lines = json.loads(self.body()).get("files", {}).get("wandb-history.jsonl", {}).get("content", [])
            self.server.history.setdefault(self.path.split("/")[-2], []).extend(map(json.loads, lines))
            return self.reply({"exitcode": None, "limits": {}})
        self.do_PUT()

    def log_message(self, *_):
        pass
