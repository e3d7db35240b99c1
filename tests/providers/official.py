"""Sends a request through the official SDK's client for a cloud, and prints the reply's text.

Usage: official.py CLOUD KEY < REQUEST. The variables that clauded reads also set the client up.
"""

import json
import sys
from typing import Any

import anthropic


def client_for(cloud: str, key: str) -> Any:
    match cloud:
        case "Bedrock":
            return anthropic.AnthropicBedrock(max_retries=0)
        case "Mantle":
            return anthropic.AnthropicBedrockMantle(max_retries=0)
        case "Vertex":
            return anthropic.AnthropicVertex(access_token=key, max_retries=0)
        case _:
            return anthropic.AnthropicFoundry(max_retries=0)


if __name__ == "__main__":
    with client_for(*sys.argv[1:]).messages.stream(**json.load(sys.stdin)) as stream:
        print("".join(stream.text_stream))
