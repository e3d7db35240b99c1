"""Drives claudectl through the Python Agent SDK. tests/e2e/sdks.rs scripts the model for each."""

import asyncio
import base64
import subprocess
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


def claudectl(*words: str) -> None:
    subprocess.run([CLI, *words], check=True, stdin=subprocess.DEVNULL, capture_output=True)


def texts(messages: list[sdk.SessionMessage]) -> list[str]:
    contents = [message.message["content"] for message in messages]
    return [it if isinstance(it, str) else it[0].get("text", it[0]["type"]) for it in contents]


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
    await ask("Four.", resume=session, system_prompt={"type": "preset", "preset": "claude_code"})
    [refusal] = await asyncio.gather(ask("Five.", resume="ffffffff"), return_exceptions=True)
    assert "no session's id starts with" in str(refusal), refusal


async def results() -> None:
    messages = await ask("Go.", allowed_tools=["Edit", "Bash"])
    image, read, edit, ran, failed = only(sdk.UserMessage, messages)
    picture = image.content[0].content[-1]
    assert base64.b64decode(picture["source"]["data"]) == Path("dot.png").read_bytes()
    assert image.tool_use_result["file"]["base64"] == picture["source"]["data"]
    assert read.tool_use_result["file"]["content"] == "plums"
    assert edit.tool_use_result["originalFile"] == "plums\n"
    assert edit.tool_use_result["structuredPatch"][0]["lines"] == ["-plums", "+pears"]
    assert ran.tool_use_result["stdout"] == "pears"
    assert failed.tool_use_result.startswith("Error: ")


async def deferring() -> None:
    decisions = ["defer", "defer", "allow"]

    async def guard(_event: Any, _call: str | None, _: Any) -> Any:
        said = {"hookEventName": "PreToolUse", "permissionDecision": decisions.pop(0)}
        return {"hookSpecificOutput": said}

    async def nothing() -> AsyncIterator[dict[str, Any]]:
        prompts: list[dict[str, Any]] = []
        for prompt in prompts:
            yield prompt

    hooks = {"PreToolUse": [sdk.HookMatcher(matcher="Write", hooks=[guard])]}
    first = (await ask("Go.", hooks=hooks))[-1]
    call = sdk.DeferredToolUse("write", "Write", {"file_path": "late.txt", "content": "x"})
    assert (first.deferred_tool_use, first.stop_reason) == (call, "tool_deferred"), first
    [again] = only(sdk.ResultMessage, await ask("", hooks=hooks, resume=first.session_id))
    assert again.deferred_tool_use == call and not Path("late.txt").exists()

    chosen = options(hooks=hooks, resume=first.session_id)
    messages = await collect(sdk.query(prompt=nothing(), options=chosen))
    assert only(sdk.UserMessage, messages)[0].content[0].tool_use_id == "write"
    assert (messages[-1].result, messages[-1].deferred_tool_use) == ("Done.", None)


async def happenings() -> None:
    async with sdk.ClaudeSDKClient(options()) as client:

        async def turn(prompt: str) -> dict[str, Any]:
            await client.query(prompt)
            seen = {}
            async for message in client.receive_response():
                if isinstance(message, sdk.SystemMessage):
                    seen[message.data.get("status") or message.subtype] = message.data
                    if message.subtype == "api_retry":
                        await client.interrupt()
                    if message.data.get("status") == "compacting":
                        Path("compacting").touch()
            return seen

        retry = (await turn("One."))["api_retry"]
        assert (retry["attempt"], retry["error_status"], retry["error"]) == (1, 500, "server_error")
        await turn("Two.")
        seen = await turn("/compact")
        assert seen["compact_boundary"]["compact_metadata"]["trigger"] == "manual"
        assert "compacting" in seen

        claudectl("-p", "-c", "From elsewhere.")
        result = (await collect(client.receive_response()))[-1]
        assert (result.result, result.origin) == ("Heard.", {"kind": "unclassified"}), result


async def networking() -> None:
    asked = []

    async def can_use_tool(name: str, given: dict[str, Any], _: Any) -> sdk.PermissionResult:
        asked.append((name, given["host"].split(":")[0]))
        return sdk.PermissionResultAllow()

    async with sdk.ClaudeSDKClient(
        options(can_use_tool=can_use_tool, sandbox={"enabled": True})
    ) as client:
        await client.query("Fetch.")
        await collect(client.receive_response())
    assert asked == [("SandboxNetworkAccess", "localhost")], asked


async def storing() -> None:
    store = sdk.InMemorySessionStore()
    session = (await ask("One.", session_store=store))[-1].session_id
    await ask("Two.", session_store=store, resume=session)
    # As on another machine.
    claudectl("rm", session)
    assert (await ask("Three.", session_store=store, resume=session))[-1].session_id == session
    await ask("Four.", session_store=store, continue_conversation=True)
    said = texts(await sdk.get_session_messages_from_store(store, session))
    assert said == ["One.", "ok", "Two.", "ok", "Three.", "ok", "Four.", "ok"], said
    assert not (Path.home() / ".claude/projects").exists()


async def helping() -> None:
    flag = {"session-files": None}
    first = await ask("One.", extra_args=flag | {"name": "Plums"})
    session = first[-1].session_id
    [listed] = sdk.list_sessions(".")
    assert (listed.session_id, listed.summary, listed.first_prompt) == (session, "Plums", "One.")
    [agent] = sdk.list_subagents(session)
    assert texts(sdk.get_subagent_messages(session, agent))[-1] == "ok"

    place = sdk.get_session_messages(session)[-1].uuid
    assert place == only(sdk.AssistantMessage, first)[-1].uuid
    await ask("Two.", extra_args=flag, resume=session)
    await ask("Three.", extra_args=flag, resume=session, resume_session_at=place)
    said = texts(sdk.get_session_messages(session))
    assert said == ["One.", "tool_use", "tool_result", "ok", "Three.", "ok"], said

    fork = sdk.fork_session(session).session_id
    assert (await ask("Four.", extra_args=flag, resume=fork))[-1].session_id == fork
    assert texts(sdk.get_session_messages(fork)) == [*said, "Four.", "ok"]


asyncio.run(globals()[sys.argv[1]]())
