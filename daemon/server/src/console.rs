//! The web console's files. They hold no secret, so they are served without a token.

use std::sync::LazyLock;

use axum::Router;
use axum::extract::Path;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use sha2::{Digest, Sha256};

macro_rules! embedded {
    ($($path:literal,)*) => {
        &[$(($path, include_str!(concat!("../console/", $path)))),*]
    };
}

static FILES: &[(&str, &str)] = embedded![
    "approvals/cards.js",
    "approvals/forms.js",
    "approvals/guard.js",
    "approvals/subject.js",
    "composer/composer.js",
    "composer/draft.js",
    "composer/history.js",
    "composer/menu.js",
    "composer/prompts.js",
    "composer/settings.js",
    "composer/shared-draft.js",
    "connection.js",
    "context.js",
    "dom.js",
    "fleet/list.js",
    "fleet/rows.js",
    "icon.svg",
    "link-banner.js",
    "login.js",
    "main.js",
    "pages/cost.js",
    "pages/frame.js",
    "pages/inbox.js",
    "pages/new-session.js",
    "pages/search.js",
    "pages/session.js",
    "session/activity.js",
    "session/agents.js",
    "session/changes.js",
    "session/chat.js",
    "session/tasks.js",
    "shell.js",
    "styles/base.css",
    "styles/session.css",
    "styles/shell.css",
    "styles/transcript.css",
    "text/code.js",
    "text/hidden.js",
    "text/hunks.js",
    "text/inline.js",
    "text/markdown.js",
    "text/units.js",
    "transcript/call.js",
    "transcript/entries.js",
    "transcript/log.js",
    "transcript/media.js",
    "transcript/notes.js",
    "transcript/view.js",
];

/// Nothing inline, nothing remote, and no string that becomes markup or code.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self' data:; connect-src 'self'; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

/// Part of each file's address. So a browser may keep them for good, and never mixes two versions.
static VERSION: LazyLock<String> = LazyLock::new(|| {
    let hash = FILES.iter().fold(Sha256::new(), |hash, (_, text)| hash.chain_update(text));
    hex::encode(&hash.finalize()[..8])
});

pub(crate) fn routes() -> Router {
    Router::new().route("/", get(page)).route("/console/{version}/{*path}", get(file))
}

async fn page() -> Response {
    // Else each level of imports would cost a round trip.
    let modules = FILES.iter().filter(|(path, _)| path.ends_with(".js"));
    let preloads: String = modules
        .map(|(path, _)| format!("<link rel=\"modulepreload\" href=\"/console/{path}\" />\n"))
        .collect();
    let html = include_str!("../console/index.html")
        .replace("</head>", &(preloads + "</head>"))
        .replace("\"/console/", &format!("\"/console/{}/", *VERSION));
    respond("text/html; charset=utf-8", "no-store", html)
}

async fn file(Path((version, path)): Path<(String, String)>) -> Response {
    let Some((_, text)) = FILES.iter().find(|(name, _)| *name == path && version == *VERSION)
    else {
        let advice = "This daemon's console has no such file; reload the page.\n";
        return (StatusCode::NOT_FOUND, respond("text/plain", "no-store", advice)).into_response();
    };
    let kind = match path.rsplit('.').next() {
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    respond(kind, "max-age=31536000, immutable", *text)
}

fn respond(kind: &'static str, caching: &'static str, body: impl IntoResponse) -> Response {
    let headers = [
        (header::CONTENT_TYPE, kind),
        (header::CACHE_CONTROL, caching),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
    ];
    (headers, [("cross-origin-opener-policy", "same-origin")], body).into_response()
}
