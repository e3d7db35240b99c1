//! The `result` object that ends a turn, in the shape that the Agent SDKs parse.

use clauded_proto::{TurnEnd, Usage};
use serde_json::{Map, Value, json};

use super::progress::Progress;

pub(super) fn object(progress: &Progress, failure: Option<&str>) -> Value {
    let outcome = progress.outcome.as_ref();
    let subtype = match (failure, outcome.map(|outcome| outcome.reason)) {
        (None, _) => "success",
        (Some(_), Some(TurnEnd::MaxTurns)) => "error_max_turns",
        (Some(_), Some(TurnEnd::MaxBudget)) => "error_max_budget_usd",
        (Some(_), Some(TurnEnd::NoStructuredOutput)) => "error_max_structured_output_retries",
        (Some(_), _) => "error_during_execution",
    };
    let denials = outcome.into_iter().flat_map(|outcome| &outcome.denials).map(|denial| {
        json!({
            "tool_name": denial.tool_name,
            "tool_use_id": denial.call_id,
            "tool_input": denial.input,
        })
    });
    let steered = outcome.into_iter().flat_map(|outcome| &outcome.steered_prompt_ids);
    let mut object = json!({
        "type": "result",
        "subtype": subtype,
        "is_error": failure.is_some(),
        "result": progress.answer,
        "errors": failure.as_slice(),
        "stop_reason": progress.stop_reason,
        "session_id": progress.session_id.as_ref().map_or("", |id| id.as_str()),
        "uuid": uuid::Uuid::new_v4().to_string(),
        "duration_ms": u64::try_from(progress.began.elapsed().as_millis()).unwrap_or(u64::MAX),
        "duration_api_ms": outcome.map_or(0, |outcome| outcome.model_duration_ms),
        "num_turns": outcome.map_or(progress.replies, |outcome| outcome.replies),
        // A turn that was not seen to end may still be spending.
        "total_cost_usd": progress.total.cost_usd.filter(|_| !progress.is_open),
        "usage": usage(outcome.map_or(progress.usage, |outcome| outcome.usage)),
        "modelUsage": by_model(progress),
        "permission_denials": denials.collect::<Vec<_>>(),
        "user_message_uuids": progress.prompt_id.iter().chain(steered).collect::<Vec<_>>(),
    });
    if let Some(id) = &progress.prompt_id {
        object["user_message_uuid"] = json!(id);
    }
    if let Some(reason) = outcome.and_then(|outcome| terminal_reason(outcome.reason)) {
        object["terminal_reason"] = reason.into();
    }
    if progress.is_deferred && failure.is_none() {
        object["deferred_tool_use"] = json!(progress.deferred_call);
        object["stop_reason"] = "tool_deferred".into();
        object["terminal_reason"] = "tool_deferred".into();
    }
    if let Some(value) = outcome.and_then(|outcome| outcome.structured_output.as_ref()) {
        object["result"] = value.to_string().into();
        object["structured_output"] = value.clone();
    }
    object
}

/// As the Messages API has it.
pub(super) fn usage(usage: Usage) -> Value {
    json!({
        "input_tokens": usage.input_tokens,
        "output_tokens": usage.output_tokens,
        "cache_read_input_tokens": usage.cache_read_tokens,
        "cache_creation_input_tokens": usage.cache_write_tokens,
    })
}

pub(super) fn by_model(progress: &Progress) -> Map<String, Value> {
    let models = progress.by_model.iter().map(|(model, spend)| {
        let usage = spend.usage;
        let fields = json!({
            "inputTokens": usage.input_tokens,
            "outputTokens": usage.output_tokens,
            "cacheReadInputTokens": usage.cache_read_tokens,
            "cacheCreationInputTokens": usage.cache_write_tokens,
            "webSearchRequests": spend.web_searches,
            "costUSD": usage.cost_usd,
            "contextWindow": spend.context_window,
            "maxOutputTokens": spend.max_output_tokens.unwrap_or(0),
        });
        (model.clone(), fields)
    });
    models.collect()
}

fn terminal_reason(reason: TurnEnd) -> Option<&'static str> {
    Some(match reason {
        TurnEnd::Completed => "completed",
        TurnEnd::Interrupted | TurnEnd::Withdrawn => "aborted_streaming",
        TurnEnd::MaxTurns => "max_turns",
        TurnEnd::MaxBudget => "budget_exhausted",
        TurnEnd::NoStructuredOutput => "structured_output_retry_exhausted",
        TurnEnd::BlockingLimit => "blocking_limit",
        TurnEnd::PromptTooLong => "prompt_too_long",
        TurnEnd::ImageError => "image_error",
        TurnEnd::PromptBlocked | TurnEnd::HookStopped => "hook_stopped",
        TurnEnd::AuthError | TurnEnd::ModelError => "api_error",
        TurnEnd::OutputLimit | TurnEnd::Refusal => "model_error",
        _ => return None,
    })
}
