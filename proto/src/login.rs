//! Finding out whether there is a model to talk to, before a session needs one.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Env;
use crate::params::{params, responses};

params! {
    pub struct AuthTestParams {
        pub api_key: Option<String>,
        /// The only address that is contacted. Anthropic's, by default.
        pub base_url: Option<String>,
        /// For its proxy variables.
        pub env: Option<Env>,
    }
}

responses! {
    pub struct AuthStatusResponse {
        /// Whether the session would have a key, or an endpoint that needs none.
        pub ready: bool,
        pub base_url: String,
    }

    pub struct AuthTestResponse {
        /// The cause and the way out. Null if the endpoint can be used.
        pub problem: Option<String>,
        /// The problem is that it wants a key, or another one.
        pub key_refused: bool,
        /// Those that it lists, 200 at most.
        pub models: Vec<String>,
    }
}
