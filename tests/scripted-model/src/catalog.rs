//! What each model accepts. Kept apart from clauded's own catalog, so that it can catch errors there.

pub(crate) struct Model {
    pub(crate) thinking_types: &'static [&'static str],
    pub(crate) takes_forced_tool_choice: bool,
    pub(crate) window_tokens: u64,
    pub(crate) output_tokens: u64,
    pub(crate) media_per_request: usize,
    pub(crate) efforts: &'static [&'static str],
    pub(crate) has_fast_mode: bool,
    /// A shorter prefix is not cached.
    pub(crate) cacheable_tokens: u64,
}

/// Any name that does not start with `claude-` stands for a local model with no rules of its own.
pub(crate) fn find(name: &str) -> Option<Model> {
    let large = |thinking_types, takes_forced_tool_choice| Model {
        thinking_types,
        takes_forced_tool_choice,
        window_tokens: 1_000_000,
        output_tokens: 128_000,
        media_per_request: 600,
        efforts: &["low", "medium", "high", "xhigh", "max"],
        has_fast_mode: false,
        cacheable_tokens: 512,
    };
    const ANY_THINKING: &[&str] = &["adaptive", "enabled", "disabled"];
    let Some(name) = name.strip_prefix("claude-") else { return Some(large(ANY_THINKING, true)) };
    let undated = match name.rsplit_once('-') {
        Some((start, date)) if date.len() == 8 => start,
        _ => name,
    };
    let model = match undated {
        "fable-5-2" | "fable-5-1" | "opus-5-6" | "opus-5-5" | "sonnet-5-6" => {
            large(&["adaptive"], false)
        }
        "sonnet-5-5" => large(&["adaptive", "between_tools"], false),
        "haiku-5-5" | "opus-5" | "sonnet-5" | "opus-4-8" | "opus-4-7" => {
            large(&["adaptive", "disabled"], true)
        }
        "opus-4-6" | "sonnet-4-6" => {
            Model { efforts: &["low", "medium", "high", "max"], ..large(ANY_THINKING, true) }
        }
        "haiku-4-5" => Model {
            window_tokens: 200_000,
            output_tokens: 64_000,
            media_per_request: 100,
            efforts: &[],
            ..large(&["enabled", "disabled"], true)
        },
        _ => return None,
    };
    let cacheable_tokens = match undated {
        "sonnet-5" | "opus-4-8" | "sonnet-4-6" => 1024,
        "opus-4-7" => 2048,
        "opus-4-6" | "haiku-4-5" => 4096,
        _ => model.cacheable_tokens,
    };
    let has_fast_mode =
        matches!(undated, "opus-4-8" | "opus-5" | "opus-5-5" | "opus-5-6" | "fable-5-2");
    Some(Model { cacheable_tokens, has_fast_mode, ..model })
}
