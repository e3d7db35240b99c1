//! A saved workflow as a command. Only running a script tells its `meta` for sure, so a listing
//! makes do with the strings that stand in its text.

use regress::Regex;

/// `meta` opens the script, and no sound one is longer.
const META_BYTES: usize = 16 << 10;
const NAME_BYTES: usize = 64;

pub fn is_workflow_name(name: &str) -> bool {
    (1..=NAME_BYTES).contains(&name.len())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
}

pub fn workflow_name(script: &str) -> Option<String> {
    field(script, "name").filter(|name| is_workflow_name(name))
}

pub(super) fn description(script: &str) -> String {
    let parts = [field(script, "description"), field(script, "whenToUse")];
    parts.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

/// What the command tells the model.
pub(super) fn body(name: &str, description: &str) -> String {
    format!(
        "Start the saved workflow with the Workflow tool, giving it the name \"{name}\" and no \
         script. It says of itself: {}\n\nIts `args` are what follows, if anything: as JSON where it \
         asks for a list or fields, or else as a string.\n\n$ARGUMENTS",
        description.replace(['`', '$', '@'], " ")
    )
}

fn field(script: &str, key: &str) -> Option<String> {
    let meta = &script[script.find("export const meta")?..];
    let meta = &meta[..meta.floor_char_boundary(META_BYTES)];
    let pattern = format!(r#"[{{,\s]["']?{key}["']?\s*:\s*(["'`])((?:\\[^]|(?!\1)[^\\])*)\1"#);
    let text = &meta[Regex::new(&pattern).ok()?.find(meta)?.group(2)?];
    Some(text.replace("\\n", " ").replace('\\', ""))
}
