//! Keeps git from running programs that a repository names, and from writing to it.

use clauded_proto::Env;

const SETTINGS: &[(&str, &str)] = &[
    ("core.fsmonitor", "false"),
    ("core.hooksPath", "/dev/null"),
    ("log.showSignature", "false"),
    ("protocol.allow", "never"),
    // Otherwise any directory with `HEAD`, `objects` and `refs` in it would supply a config.
    ("safe.bareRepository", "explicit"),
    ("color.status", "false"),
    ("color.ui", "false"),
    ("core.quotePath", "false"),
];
const VARIABLES: &[(&str, &str)] =
    &[("GIT_OPTIONAL_LOCKS", "0"), ("GIT_NO_LAZY_FETCH", "1"), ("GIT_ALLOW_PROTOCOL", "")];

/// `env` with the restraints added after the user's own `GIT_CONFIG_*` entries, so that they win.
///
/// They go in variables, since `-c` can't name a filter with `=` in its name.
pub fn git_restraints(env: &Env, extra_keys_to_blank: &[&str]) -> Env {
    let mut env = env.clone();
    let claimed = env.get("GIT_CONFIG_COUNT").and_then(|count| count.parse().ok()).unwrap_or(0);
    let is_set = |index: &usize| env.contains_key(&format!("GIT_CONFIG_KEY_{index}"));
    let mut count = (0..claimed).take_while(is_set).count();
    let blanks = extra_keys_to_blank.iter().map(|key| (*key, ""));
    for (key, value) in SETTINGS.iter().copied().chain(blanks) {
        env.insert(format!("GIT_CONFIG_KEY_{count}"), key.into());
        env.insert(format!("GIT_CONFIG_VALUE_{count}"), value.into());
        count += 1;
    }
    env.insert("GIT_CONFIG_COUNT".into(), count.to_string());
    env.extend(VARIABLES.iter().map(|&(name, value)| (name.into(), value.into())));
    env
}
