"""Drives claudectl through the Python Agent SDK. tests/e2e/sdks.rs scripts the model for each."""

import asyncio
import sys
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import claude_agent_sdk as sdk

CLI = sys.argv[2]


def options(**chosen: Any) -> sdk.ClaudeAgentOptions:
    return sdk.ClaudeAgentOptions(cli_path=CLI, **chosen)


async def collect(messages: AsyncIterator[sdk.Message]) -> list[Any]:
    return [message async for message in messages]


async def ask(prompt: str, **chosen: Any) -> list[Any]:
    return await collect(sdk.query(prompt=prompt, options=options(**chosen)))


def only(kind: type, messages: list[Any]) -> list[Any]:
    return [message for message in messages if type(message) is kind]


def calculator() -> sdk.McpSdkServerConfig:
    @sdk.tool("add", "Adds two numbers.", {"a": int, "b": int})
    async def add(given: dict[str, Any]) -> dict[str, Any]:
        return {"content": [{"type": "text", "text": f"The sum is {given['a'] + given['b']}."}]}

    return sdk.create_sdk_mcp_server("calc", tools=[add])


async def streaming() -> None:
    messages = await ask(
        "What is in the file?",
        system_prompt="Be brief.",
        tools=["Read"],
        include_partial_messages=True,
        thinking={"type": "adaptive"},
    )
    init, result = messages[0], messages[-1]
    assert (init.subtype, init.data["tools"], init.data["cwd"]) == (
        "init",
        ["Read"],
        str(Path.cwd()),
    )
    blocks = [
        block for message in only(sdk.AssistantMessage, messages) for block in message.content
    ]
    assert [type(block) for block in blocks] == [sdk.ThinkingBlock, sdk.ToolUseBlock, sdk.TextBlock]
    [[read]] = [message.content for message in only(sdk.UserMessage, messages)]
    assert read.tool_use_id == blocks[1].id and "plums" in read.content
    deltas = [message.event.get("delta", {}) for message in only(sdk.StreamEvent, messages)]
    assert "".join(delta.get("text", "") for delta in deltas) == result.result == "It says plums."
    assert (result.subtype, result.num_turns) == ("success", 2) and result.total_cost_usd > 0

    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    messages = await ask("Count.", output_format={"type": "json_schema", "schema": schema})
    assert messages[-1].structured_output == {"n": 3}


async def callbacks() -> None:
    asked, hooked = [], []

    async def can_use_tool(name: str, given: dict[str, Any], _: Any) -> sdk.PermissionResult:
        asked.append(name)
        if name == "Bash":
            return sdk.PermissionResultDeny(message="No commands today.")
        moved = {"file_path": "moved.txt"} if name == "Write" else {}
        return sdk.PermissionResultAllow(updated_input=given | moved)

    async def guard(event: Any, call: str | None, _: Any) -> Any:
        hooked.append((call, "agent_id" in event))
        decision = {"permissionDecision": "deny", "permissionDecisionReason": "Not that file."}
        return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **decision}}

    async def remark(_event: Any, _call: str | None, _: Any) -> Any:
        said = {"hookEventName": "PostToolUse", "additionalContext": "It was moved."}
        return {"hookSpecificOutput": said}

    chosen = options(
        can_use_tool=can_use_tool,
        hooks={
            "PreToolUse": [sdk.HookMatcher(matcher="Read", hooks=[guard], on_failure="block")],
            "PostToolUse": [sdk.HookMatcher(matcher="Write", hooks=[remark])],
        },
        mcp_servers={"calc": calculator()},
        agents={"helper": sdk.AgentDefinition(description="Helps.", prompt="You help.")},
        include_hook_events=True,
    )
    async with sdk.ClaudeSDKClient(chosen) as client:
        await client.query("Go.")
        messages = await collect(client.receive_response())
    assert asked == ["Write", "Bash", "mcp__calc__add", "mcp__calc__add"], asked
    assert hooked == [("read", False), ("agents-read", True)], hooked
    assert messages[0].data["mcp_servers"] == [{"name": "calc", "status": "connected"}]
    assert len(only(sdk.HookEventMessage, messages)) == 6
    of_agent = [m for m in only(sdk.AssistantMessage, messages) if m.parent_tool_use_id == "a"]
    assert [message.content[0].id for message in of_agent] == ["agents-read", "agents-add"]
    [started] = only(sdk.TaskStartedMessage, messages)
    [ended] = only(sdk.TaskNotificationMessage, messages)
    assert (started.tool_use_id, ended.status, ended.usage["tool_uses"]) == ("a", "completed", 1)
    denied = [denial["tool_use_id"] for denial in messages[-1].permission_denials]
    assert denied == ["bash", "read", "agents-read"], denied


async def controls() -> None:
    chosen = options(
        mcp_servers={"calc": calculator()},
        include_partial_messages=True,
        enable_file_checkpointing=True,
        extra_args={"replay-user-messages": None},
    )
    async with sdk.ClaudeSDKClient(chosen) as client:
        about = await client.get_server_info()
        assert about and "compact" in [command["name"] for command in about["commands"]]

        async def state() -> str:
            return (await client.get_mcp_status())["mcpServers"][0]["status"]

        assert await state() == "connected"
        await client.reconnect_mcp_server("calc")
        await client.toggle_mcp_server("calc", False)
        assert await state() == "disabled"

        await client.set_model("opus")
        await client.set_permission_mode("acceptEdits")
        await client.query("Write it.")
        messages = await collect(client.receive_response())
        assert Path("new.txt").exists()
        await client.rewind_files(only(sdk.UserMessage, messages)[0].uuid)
        assert not Path("new.txt").exists()
        assert (await client.get_context_usage())["totalTokens"] > 0

        await client.query("Ramble.")
        async for message in client.receive_response():
            if isinstance(message, sdk.StreamEvent) and "text" in message.event.get("delta", {}):
                await client.interrupt()
        assert isinstance(message, sdk.ResultMessage)
        assert message.terminal_reason == "aborted_streaming"

        await client.query("Once more.")
        assert (await collect(client.receive_response()))[-1].result == "Back."


async def resuming() -> None:
    first = await ask("One.", system_prompt="First prompt.")
    session, place = first[-1].session_id, only(sdk.AssistantMessage, first)[0].uuid
    assert (await ask("Two.", resume=session, system_prompt="Second prompt."))[
        -1
    ].session_id == session
    fork = await ask("Three.", resume=session, fork_session=True, resume_session_at=place)
    assert fork[-1].session_id != session
    await ask("Four.", resume=session)
    [refusal] = await asyncio.gather(ask("Five.", resume="ffffffff"), return_exceptions=True)
    assert "no session's id starts with" in str(refusal), refusal


asyncio.run(globals()[sys.argv[1]]())
