"""Checks that a turn on llama.cpp streams, calls a tool and finishes, through each of its APIs.

Usage: turn.py LLAMA_SERVER MODEL BINARIES. The `run` script beside it provides all three.
"""

import http.client
import json
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from websockets.sync.client import connect

PATIENCE_SECONDS = 120
NOTE = "The boat leaves at noon."
TEMPLATE = Path(__file__).resolve().with_name("chat-template.jinja")

KINDS = ["messages", "chat", "responses"]
WINDOW = 4096

Json = dict[str, Any]
T = TypeVar("T")


def main(llama_server: Path, model: Path, binaries: Path, home: Path) -> None:
    project = home / "project"
    project.mkdir()
    (project / "notes.txt").write_text(NOTE + "\n")
    port = free_port()
    env = {
        "PATH": "/usr/local/bin:/usr/bin:/bin",
        "HOME": str(home),
        "SHELL": "/bin/sh",
        "ANTHROPIC_BASE_URL": f"http://127.0.0.1:{port}",
    }
    serve = [str(llama_server), "--model", str(model), "--host", "127.0.0.1", "--port", str(port)]
    serve += ["--jinja", "--chat-template-file", str(TEMPLATE), "--temp", "0", "--threads", "1"]
    serve += ["--ctx-size", str(WINDOW), "--parallel", "1", "--log-verbosity", "1"]
    claudectl = str(binaries / "claudectl")
    state = home / ".clauded"
    state.mkdir(mode=0o700)
    url = env["ANTHROPIC_BASE_URL"]
    tables = [f'[providers.{kind}]\nkind = "{kind}"\nurl = "{url}"\n' for kind in KINDS]
    (state / "config.toml").write_text("".join(tables))

    with (
        running(serve, env, home),
        running([str(binaries / "clauded"), "--listen", "127.0.0.1:0"], env, home),
    ):
        wait_for("llama-server to load the model", lambda: is_healthy(port))
        wait_for("the daemon to start", (state / "endpoint.json").exists)
        endpoint = json.loads((state / "endpoint.json").read_bytes())
        for kind in KINDS:
            print(f"Through {kind}:")
            check_turn(claudectl, f"{kind}/smollm2", endpoint, env, project)
        listed = json.loads(subprocess.check_output([claudectl, "models", "--json"], env=env))

    windows = [provider["models"][0]["window"] for provider in listed["providers"][1:]]
    check("the server told its window", windows == [WINDOW] * len(KINDS))


def check_turn(claudectl: str, model: str, endpoint: Json, env: dict[str, str], cwd: Path) -> None:
    prompt = [claudectl, "-p", "Read the file notes.txt", "--model", model]
    prompt += ["--system-prompt", "Use the tools.", "--tools", "Read", "--allowedTools", "Read"]
    prompt += ["--max-turns", "4", "--output-format", "json"]
    with running(prompt, env, cwd) as client:
        deltas = watch_text_deltas(endpoint, model)
        result = json.loads(client.communicate(timeout=PATIENCE_SECONDS)[0])
    log = subprocess.check_output([claudectl, "log", result["session_id"], "--json"], env=env)

    events = [json.loads(line) for line in log.splitlines()]
    calls = [event for event in events if event["type"] == "tool.completed"]
    print("Deltas:", deltas)
    print("Tool results:", [(call["name"], call["outcome"], call["content"]) for call in calls])
    print("Result:", json.dumps(result))

    check("the answer streamed", len(deltas) > 1 and "".join(deltas).endswith(result["result"]))
    check("Read returned the file", any(NOTE in json.dumps(call["content"]) for call in calls))
    check("the turn finished", client.returncode == 0 and result["subtype"] == "success")


def watch_text_deltas(endpoint: Json, model: str) -> list[str]:
    """Follows the model's session to the end of its turn. Deltas are live, so no log has them."""
    headers = {"Authorization": f"Bearer {endpoint['token']}"}
    with connect(endpoint["url"], additional_headers=headers, proxy=None) as connection:

        def send(method: str, params: Json) -> None:
            connection.send(
                json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
            )

        def sessions() -> Any:
            send("session/list", {})
            listed = json.loads(connection.recv(PATIENCE_SECONDS))["result"]["sessions"]
            return [session for session in listed if session["model"] == model]

        session = wait_for("claudectl to create a session", sessions)[0]
        send("session/subscribe", {"sessionId": session["sessionId"]})
        deltas: list[str] = []
        while True:
            match json.loads(connection.recv(PATIENCE_SECONDS)):
                case {"params": {"result": {"type": "text.delta", "text": text}}}:
                    deltas.append(text)
                case {"params": {"result": {"type": "turn.completed"}}}:
                    return deltas


def check(claim: str, holds: bool) -> None:
    if not holds:
        sys.exit(f"FAILED: {claim}")
    print(f"ok: {claim}")


@contextmanager
def running(
    command: list[str], env: dict[str, str], cwd: Path
) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen(
        command, env=env, cwd=cwd, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
    ) as process:
        try:
            yield process
        finally:
            process.terminate()
            process.wait()


def wait_for(what: str, attempt: Callable[[], T]) -> T:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (outcome := attempt()):
        if time.monotonic() > deadline:
            sys.exit(f"timed out waiting for {what}")
        time.sleep(0.02)
    return outcome


def is_healthy(port: int) -> bool:
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE_SECONDS)
    try:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    except OSError:
        return False
    finally:
        connection.close()


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


if __name__ == "__main__":
    llama_server, model, binaries = map(Path, sys.argv[1:])
    # Not $TMPDIR, which may be too long for the path of a Unix socket.
    with tempfile.TemporaryDirectory(dir="/tmp") as directory:
        main(llama_server, model, binaries, Path(directory))
