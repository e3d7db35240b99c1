//! Sorts an environment into what may be stored, what stays in memory, and what only the provider
//! may see.

use clauded_proto::{Env, limits};

const API_KEY: &str = "ANTHROPIC_API_KEY";
const AUTH_TOKEN: &str = "ANTHROPIC_AUTH_TOKEN";
const BASE_URL: &str = "ANTHROPIC_BASE_URL";
const CUSTOM_HEADERS: &str = "ANTHROPIC_CUSTOM_HEADERS";
/// Credentials that serve only to reach a model, and so are kept from commands even when unused.
const OTHER_CREDENTIALS: &[&str] = &[
    CUSTOM_HEADERS,
    "ANTHROPIC_FOUNDRY_API_KEY",
    "ANTHROPIC_FOUNDRY_AUTH_TOKEN",
    "AWS_BEARER_TOKEN_BEDROCK",
    "CLAUDE_CODE_OAUTH_TOKEN",
];
/// The variable of each endpoint, with those of its key.
const ENDPOINTS: &[(&str, &[&str])] = &[
    (BASE_URL, &[API_KEY, AUTH_TOKEN]),
    ("ANTHROPIC_BEDROCK_BASE_URL", &["AWS_BEARER_TOKEN_BEDROCK"]),
    ("ANTHROPIC_BEDROCK_MANTLE_BASE_URL", &["AWS_BEARER_TOKEN_BEDROCK"]),
    ("ANTHROPIC_FOUNDRY_BASE_URL", FOUNDRY_KEYS),
    ("ANTHROPIC_FOUNDRY_RESOURCE", FOUNDRY_KEYS),
    // A gateway before a cloud has a token of its own.
    ("ANTHROPIC_BEDROCK_BASE_URL", &[AUTH_TOKEN]),
    ("ANTHROPIC_BEDROCK_MANTLE_BASE_URL", &[AUTH_TOKEN]),
    ("ANTHROPIC_FOUNDRY_BASE_URL", &[AUTH_TOKEN]),
    ("ANTHROPIC_VERTEX_BASE_URL", &[AUTH_TOKEN]),
];
const FOUNDRY_KEYS: &[&str] = &["ANTHROPIC_FOUNDRY_API_KEY", "ANTHROPIC_FOUNDRY_AUTH_TOKEN"];
/// A shell sets these itself, so a stale value would only mislead.
const SHELL_STATE: &[&str] = &["_", "OLDPWD", "PWD", "SHLVL"];
/// One that ends in `_` is the start of a name.
const TERMINAL_NOISE: &str = "ALACRITTY_ COLORFGBG COLORTERM COLUMNS GHOSTTY_ GNOME_TERMINAL_ \
    GPG_TTY ITERM_ KITTY_ KONSOLE_ LC_TERMINAL LINES SSH_CLIENT SSH_CONNECTION SSH_TTY STY TERM \
    TERM_ TMUX TMUX_ TRACEPARENT TRACESTATE VTE_ WEZTERM_ WINDOW WINDOWID WT_ XDG_SESSION_ID \
    ZELLIJ ZELLIJ_";

const SECRET_PARTS: &[&str] =
    &["APIKEY", "COOKIE", "CREDENTIAL", "PASSPHRASE", "PASSW", "PRIVATE", "SECRET", "WEBHOOK"];
const SECRET_ENDINGS: &[&str] = &["KEY", "KEYS", "PASS", "PWD", "TOKEN"];
const SECRET_WORDS: &[&str] = &["AUTH", "AUTHORIZATION", "BEARER", "DSN", "HEADERS", "JWT", "PAT"];
/// Their names match, but their values only say where something is.
const PLAIN_NAMES: &[&str] = &[
    "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_SHARED_CREDENTIALS_FILE",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AZURE_FEDERATED_TOKEN_FILE",
    "CLAUDE_CODE_CLIENT_KEY",
    "CLAUDE_CODE_SKIP_BEDROCK_AUTH",
    "CLAUDE_CODE_SKIP_FOUNDRY_AUTH",
    "CLAUDE_CODE_SKIP_MANTLE_AUTH",
    "CLAUDE_CODE_SKIP_VERTEX_AUTH",
    "GIT_ASKPASS",
    "GOOGLE_APPLICATION_CREDENTIALS",
    "SSH_ASKPASS",
    "SSH_AUTH_SOCK",
    "SUDO_ASKPASS",
];
const SECRET_PREFIXES: &[&str] =
    &["-----BEGIN", "AKIA", "eyJ", "gho_", "ghp_", "github_pat_", "glpat-", "sk-", "xoxb-"];
/// A shorter key, as people make up for local servers, turns up in other values by chance.
const TELLING_KEY_BYTES: usize = 20;
/// A still shorter one may even be another variable's whole value, such as a user's name.
pub const OWN_KEY_BYTES: usize = 9;

#[derive(Default)]
pub struct SortedEnv {
    pub plain: Env,
    /// Commands get these too, but they are never written down.
    pub secret: Env,
    pub api_key: Option<String>,
    pub auth_token: Option<String>,
    pub base_url: Option<String>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum EnvError {
    #[error(
        "the environment is larger than {} bytes; unset its largest variables",
        limits::ENV_BYTES
    )]
    TooLarge,
    #[error("no process can have the variable {0:?}: remove the NUL, or the `=` in its name")]
    BadVariable(String),
}

impl SortedEnv {
    pub fn new(mut env: Env) -> Result<Self, EnvError> {
        if env.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>()
            > limits::ENV_BYTES
        {
            return Err(EnvError::TooLarge);
        }
        let mut take = |name| {
            // A value from a file that was saved on Windows ends in a carriage return.
            env.remove(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
        };
        let (api_key, auth_token, base_url) = (take(API_KEY), take(AUTH_TOKEN), take(BASE_URL));
        let mut sorted = Self { api_key, auth_token, base_url, ..Self::default() };
        for (name, value) in env {
            if name.is_empty() || name.contains(['=', '\0']) || value.contains('\0') {
                return Err(EnvError::BadVariable(name));
            }
            if SHELL_STATE.contains(&&*name) || OTHER_CREDENTIALS.contains(&&*name) {
                continue;
            }
            if crate::is_telemetry_variable(&name) {
                continue;
            }
            let is_secret = looks_secret(&name, &value);
            (if is_secret { &mut sorted.secret } else { &mut sorted.plain }).insert(name, value);
        }
        for key in [sorted.api_key.clone(), sorted.auth_token.clone()].into_iter().flatten() {
            sorted.withhold(&key);
        }
        Ok(sorted)
    }

    pub fn remove(&mut self, name: &str) {
        self.plain.remove(name);
        self.secret.remove(name);
    }

    /// Removes every variable that holds this key under another name.
    pub fn withhold(&mut self, key: &str) {
        let holds_key = |value: &str| match key.len() {
            TELLING_KEY_BYTES.. => value.contains(key),
            _ => {
                value.strip_prefix("Bearer ").unwrap_or(value) == key && key.len() >= OWN_KEY_BYTES
            }
        };
        self.plain.retain(|_, value| !holds_key(value));
        self.secret.retain(|_, value| !holds_key(value));
    }
}

pub fn looks_secret(name: &str, value: &str) -> bool {
    !value.is_empty() && (is_secret_name(name) || is_secret_value(value))
}

/// Sessions from different terminals can share a server that is started with this.
pub fn without_terminal_noise(env: &Env) -> Env {
    let is_noise = |name: &str| {
        let mut noise = TERMINAL_NOISE.split(' ');
        noise.any(|noise| name == noise || (noise.ends_with('_') && name.starts_with(noise)))
    };
    env.clone().into_iter().filter(|(name, _)| !is_noise(name)).collect()
}

/// Lays the variables of the settings over the client's. A key and its endpoint are one unit, so the
/// client's key goes when the settings bring their own, or take over from the endpoint that it names.
pub fn overlay(env: &mut Env, added: Env) {
    for (url, keys) in ENDPOINTS {
        let moves = env.get(*url).zip(added.get(*url)).is_some_and(|(own, other)| own != other);
        if moves || keys.iter().any(|key| added.contains_key(*key)) {
            env.retain(|name, _| !keys.contains(&name.as_str()));
        }
        if moves {
            env.remove(CUSTOM_HEADERS);
        }
    }
    env.extend(added);
}

/// The layers of the settings as one, without a key whose layer names another endpoint than wins.
pub fn stacked(layers: &[Env]) -> Env {
    let mut all: Env = layers.iter().flat_map(Env::clone).collect();
    for (url, keys) in ENDPOINTS {
        for key in keys.iter().chain([&CUSTOM_HEADERS]) {
            let home = layers.iter().rfind(|layer| layer.contains_key(*key));
            if home.and_then(|layer| layer.get(*url)).is_some_and(|it| Some(it) != all.get(*url)) {
                all.remove(*key);
            }
        }
    }
    all
}

fn is_secret_name(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    let is_secret_word = |word: &str| {
        SECRET_WORDS.contains(&word) || SECRET_ENDINGS.iter().any(|ending| word.ends_with(ending))
    };
    !PLAIN_NAMES.contains(&&*name)
        && (SECRET_PARTS.iter().any(|part| name.contains(part))
            || name.split(|c: char| !c.is_ascii_alphabetic()).any(is_secret_word))
}

fn is_secret_value(value: &str) -> bool {
    let has_user_info = |rest: &str| rest.split(['/', ' ']).next().is_some_and(|a| a.contains('@'));
    SECRET_PREFIXES.iter().any(|prefix| value.starts_with(prefix))
        || value.split("://").skip(1).any(has_user_info)
        || value.to_ascii_lowercase().contains("password=")
        // Some put a whole key file where its path belongs.
        || value.contains("PRIVATE KEY-----")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn place_of(name: &str, value: &str) -> &'static str {
        let pairs = [(name, value), (API_KEY, "the-provider-key\r")];
        let sorted = SortedEnv::new(pairs.map(|(n, v)| (n.into(), v.into())).into()).unwrap();
        assert_eq!(sorted.api_key.as_deref(), Some("the-provider-key"));
        match (sorted.plain.len(), sorted.secret.len()) {
            (1, 0) => "stored",
            (0, 1) => "memory",
            _ => "withheld",
        }
    }

    #[test]
    fn each_variable_goes_where_it_is_safe() {
        for (name, value, expected) in [
            ("PATH", "/usr/bin", "stored"),
            ("MANPATH", "/opt/the-provider-key/man", "stored"),
            ("GIT_AUTHOR_NAME", "A", "stored"),
            ("SSH_AUTH_SOCK", "/run/agent", "stored"),
            ("CLAUDE_CODE_MAX_OUTPUT_TOKENS", "9000", "stored"),
            ("DOCS", "https://example.invalid/@scope", "stored"),
            ("GITHUB_TOKEN", "x", "memory"),
            ("PGPASSWORD", "x", "memory"),
            ("MYSQL_PWD", "x", "memory"),
            ("aws_secret_access_key", "x", "memory"),
            ("npm_config__authToken", "x", "memory"),
            ("DATABASE_URL", "postgres://app:pw@db/app", "memory"),
            ("WORK", "ghp_0123", "memory"),
            ("ANTHROPIC_AUTH_TOKEN", "x", "withheld"),
            ("COPY", "Bearer the-provider-key", "withheld"),
        ] {
            assert_eq!(place_of(name, value), expected, "{name}");
        }
    }

    #[test]
    fn a_clients_key_never_follows_the_settings_to_another_keys_endpoint() {
        let env = |names: &[&str], value: &str| -> Env {
            names.iter().map(|name| ((*name).into(), value.into())).collect()
        };
        for (own, added, is_kept) in [
            (&[API_KEY, BASE_URL][..], &[BASE_URL][..], false),
            (&[API_KEY], &[BASE_URL, AUTH_TOKEN], false),
            (&[API_KEY], &[BASE_URL], true),
            (&[AUTH_TOKEN, "ANTHROPIC_VERTEX_BASE_URL"], &["ANTHROPIC_VERTEX_BASE_URL"], false),
        ] {
            let (key, mut own) = (own[0], env(own, "own"));
            overlay(&mut own, env(added, "added"));
            assert_eq!(own.contains_key(key), is_kept);
        }
    }

    #[test]
    fn a_variable_that_no_process_can_have_is_refused() {
        let refused = SortedEnv::new(Env::from([("A=B".into(), "c".into())])).err();
        assert_eq!(refused, Some(EnvError::BadVariable("A=B".into())));
    }
}
