//! Spots keys, tokens and passwords in prose, by their value where it is known, and by their look.

use clauded_proto::Env;
use clauded_settings::looks_secret;

use super::library::Library;
use crate::Engine;

/// A variable with a secret-sounding name may hold an ordinary word.
const TELLING_VALUE_BYTES: usize = 12;
const TOKEN_BYTES: usize = 20;
const PASSWORD_BYTES: usize = 8;

impl Library<'_> {
    pub(super) fn holds_secret(&self, text: &str) -> bool {
        self.engine.holds_secret(&self.env, text)
    }
}

impl Engine {
    pub(crate) fn holds_secret(&self, env: &Env, text: &str) -> bool {
        let is_quoted = |(name, value): (&String, &String)| {
            let is_place = value.starts_with('/');
            value.len() >= TELLING_VALUE_BYTES
                && !is_place
                && text.contains(value)
                && looks_secret(name, value)
        };
        env.iter().any(is_quoted) || self.holds_key(text) || shows_secret(text)
    }
}

fn shows_secret(text: &str) -> bool {
    let is_mixed = |word: &str| {
        word.contains(|c: char| c.is_ascii_digit())
            && word.contains(|c: char| c.is_ascii_alphabetic())
    };
    let is_placeholder = |word: &str| word.starts_with(['$', '<', '{', '/', '~', '.', '*']);
    let has_password = |rest: &str| {
        let user = rest.split(['/', ' ', '\n']).next().and_then(|host| host.rsplit_once('@'));
        user.and_then(|(user, _)| user.split_once(':'))
            .is_some_and(|(_, word)| !is_placeholder(word))
    };
    let is_token =
        |word: &str| word.len() >= TOKEN_BYTES && is_mixed(word) && looks_secret("", word);
    let is_assignment = |pair: &[&str]| {
        let (name, value) = (pair[0], pair[1].trim_end_matches('.'));
        let is_labelled = name.ends_with([':', '=']) || name == "Bearer";
        let is_variable = value.contains('_') && !value.contains(char::is_lowercase);
        let is_place = value.ends_with(':') || value.contains('.') && value.contains('/');
        is_labelled
            && value.len() >= PASSWORD_BYTES
            && is_mixed(value)
            && !(is_placeholder(value) || is_variable || is_place)
            && looks_secret(name, "x")
    };
    let plain = text.replace(['"', '\'', '`'], "").replace(" is ", ": ").replace(" =", "=");
    let words = plain.split(|c: char| c.is_whitespace() || ",;()&?".contains(c));
    let words: Vec<_> = words.flat_map(|word| word.split_inclusive([':', '='])).collect();
    text.contains("PRIVATE KEY-----")
        || text.split("://").skip(1).any(has_password)
        || text.split(|c: char| !c.is_ascii_alphanumeric() && !"-_".contains(c)).any(is_token)
        || words.windows(2).any(is_assignment)
}

#[cfg(test)]
mod tests {
    use super::shows_secret;

    #[test]
    fn secrets_are_told_from_talk_about_them() {
        let token = format!("use (ghp_{}) for CI", "a1".repeat(18));
        for text in [
            &token,
            "postgres://app:hunter2@db/app",
            "export DB_PASSWORD='tr0ub4dor-3'",
            "The password is tr0ub4dor3.",
            r#"{"api_key": "0f9e8d7c6b5a"}"#,
            "Authorization: Bearer 0f9e8d7c6b5a",
            "-----BEGIN RSA PRIVATE KEY-----",
        ] {
            assert!(shows_secret(text), "{text}");
        }
        for text in [
            "The token is in the vault, under ci/deploy.",
            "Clone ssh://git@host/repo and use sk-learn.",
            "API_KEY=$STRIPE_V2_KEY, and the key is AWS_S3_SECRET",
            "postgres://app:$PASSWORD@db/app",
            "Fixed in 08716f9e1f15f68989c18c667e7a719182aa11bb",
            "signing key: ~/.ssh/id_ed25519",
        ] {
            assert!(!shows_secret(text), "{text}");
        }
    }
}
