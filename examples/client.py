"""Runs one prompt in this directory on the local daemon: python client.py "fix the tests"."""

import json
import os
import sys
from pathlib import Path

from websockets.sync.client import connect


def main(prompt: str) -> int:
    home = Path(os.environ.get("CLAUDED_HOME", Path.home() / ".clauded"))
    if not (home / "endpoint.json").exists():
        sys.exit("No daemon runs. Start it with: claudectl daemon start")
    endpoint = json.loads((home / "endpoint.json").read_text())
    headers = {"Authorization": f"Bearer {endpoint['token']}"}
    with connect(endpoint["url"], additional_headers=headers, max_size=None, proxy=None) as daemon:

        def send(method: str, **params: object) -> None:
            call = {"jsonrpc": "2.0", "id": method, "method": method, "params": params}
            daemon.send(json.dumps(call))

        # This client can say only yes or no, which answers no question of the model's.
        hidden = ["AskUserQuestion"]
        send("session/create", cwd=os.getcwd(), env=dict(os.environ), disallowedTools=hidden)
        for message in map(json.loads, daemon):
            match message.get("params", {}).get("result", message):
                # Another client may answer an approval first.
                case {"error": {"message": cause, "data": {"kind": "already_answered"}}}:
                    print(cause, file=sys.stderr)
                case {"error": {"message": cause}} | {"type": "turn.completed", "error": cause}:
                    sys.exit(cause)
                case {"id": "session/create", "result": session}:
                    send("session/subscribe", **session, afterSeq=0)
                    send("session/prompt", **session, promptId="first", content=prompt)
                case {"type": "reply.completed", "blocks": blocks}:
                    text = "".join(block["text"] for block in blocks if block["type"] == "text")
                    print("".join(c for c in text if c.isprintable() or c in "\n\t"))
                case {"type": "approval.requested", "approvalId": approval} as asked:
                    reply = input(f"Allow {asked['toolName']} {json.dumps(asked['input'])}? [y/N] ")
                    decision = "allow" if reply == "y" else "deny"
                    send("approval/answer", approvalId=approval, decision=decision)
                case {"type": "turn.completed", "reason": reason}:
                    return int(reason != "completed")
    sys.exit("The daemon has hung up. The turn goes on when it is back.")


if __name__ == "__main__":
    sys.exit(main(" ".join(sys.argv[1:])))
