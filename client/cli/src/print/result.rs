//! The `result` object of `--output-format json`, in the shape that the Agent SDKs parse.

use std::time::Duration;

use clauded_proto::{TurnEnd, Usage};
use serde_json::{Map, Value, json};

use super::turn::Progress;

pub(super) fn object(progress: &Progress, failure: Option<&str>, elapsed: Duration) -> Value {
    let outcome = progress.outcome.as_ref();
    let subtype = match (failure, outcome.map(|outcome| outcome.reason)) {
        (None, _) => "success",
        (Some(_), Some(TurnEnd::MaxTurns)) => "error_max_turns",
        (Some(_), Some(TurnEnd::MaxBudget)) => "error_max_budget_usd",
        (Some(_), Some(TurnEnd::NoStructuredOutput)) => "error_max_structured_output_retries",
        (Some(_), _) => "error_during_execution",
    };
    let usage = outcome.map_or_else(|| usage_so_far(progress), |outcome| outcome.usage);
    let model_usage = progress.usage_by_model.iter().map(|(model, usage)| {
        let usage = json!({
            "inputTokens": usage.input_tokens,
            "outputTokens": usage.output_tokens,
            "cacheReadInputTokens": usage.cache_read_tokens,
            "cacheCreationInputTokens": usage.cache_write_tokens,
            "costUSD": usage.cost_usd,
        });
        (model.clone(), usage)
    });
    let denials = outcome.into_iter().flat_map(|outcome| &outcome.denials).map(|denial| {
        json!({
            "tool_name": denial.tool_name,
            "tool_use_id": denial.call_id,
            "tool_input": denial.input,
        })
    });
    let steered = outcome.into_iter().flat_map(|outcome| &outcome.steered_prompt_ids);
    let value = outcome.and_then(|outcome| outcome.structured_output.as_ref());
    let mut object = json!({
        "type": "result",
        "subtype": subtype,
        "is_error": failure.is_some(),
        "result": progress.answer,
        "errors": failure.as_slice(),
        "stop_reason": progress.stop_reason,
        "session_id": progress.session_id.as_ref().map_or("", |id| id.as_str()),
        "duration_ms": u64::try_from(elapsed.as_millis()).unwrap_or(u64::MAX),
        "duration_api_ms": outcome.map_or(0, |outcome| outcome.model_duration_ms),
        "num_turns": outcome.map_or(progress.replies, |outcome| outcome.replies),
        "total_cost_usd": usage.cost_usd,
        "usage": {
            "input_tokens": usage.input_tokens,
            "output_tokens": usage.output_tokens,
            "cache_read_input_tokens": usage.cache_read_tokens,
            "cache_creation_input_tokens": usage.cache_write_tokens,
        },
        "modelUsage": model_usage.collect::<Map<_, _>>(),
        "permission_denials": denials.collect::<Vec<_>>(),
        "user_message_uuids": progress.prompt_id.iter().chain(steered).collect::<Vec<_>>(),
    });
    if let Some(value) = value {
        object["result"] = value.to_string().into();
        object["structured_output"] = value.clone();
    }
    object
}

/// A turn that was accepted and not seen to end may still be spending, so its cost is unknown.
fn usage_so_far(progress: &Progress) -> Usage {
    let mut sum = Usage::ZERO;
    progress.usage_by_model.values().for_each(|usage| sum += *usage);
    Usage { cost_usd: sum.cost_usd.filter(|_| progress.prompt_id.is_none()), ..sum }
}
