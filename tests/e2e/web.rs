//! WebFetch and WebSearch, against servers on loopback.
//!
//! A page with a public name is fetched through a proxy that is the test's own site, so no name is
//! ever looked up outside.

mod pages;
mod rules;
mod search;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use clauded_scripted_model::ToolResult;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

use crate::support::*;

/// Answers by a request's target: a path, or a whole URL where it serves as a proxy. It leaves a
/// request for any other target waiting.
struct Site {
    port: u16,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    responses: HashMap<String, Vec<u8>>,
    /// The head of each request.
    heads: Vec<String>,
}

impl Site {
    async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let site = Self { port: listener.local_addr().unwrap().port(), state: Arc::default() };
        let state = Arc::clone(&site.state);
        tokio::spawn(async move {
            let mut waiting = Vec::new();
            loop {
                let mut stream = BufReader::new(listener.accept().await.unwrap().0);
                let mut head = String::new();
                while stream.read_line(&mut head).await.unwrap() > 2 {}
                let target = head.split(' ').nth(1).unwrap_or_default().to_owned();
                state.lock().unwrap().heads.push(head);
                let response = state.lock().unwrap().responses.get(&target).cloned();
                match response {
                    Some(response) => drop(stream.write_all(&response).await),
                    None => waiting.push(stream),
                }
            }
        });
        site
    }

    fn url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.port)
    }

    fn answer(&self, target: &str, status: u16, header: &str, body: impl AsRef<[u8]>) {
        let length = body.as_ref().len();
        let head = format!(
            "HTTP/1.1 {status} X\r\n{header}\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n"
        );
        let response = [head.as_bytes(), body.as_ref()].concat();
        self.state.lock().unwrap().responses.insert(target.into(), response);
    }

    fn serve(&self, target: &str, content_type: &str, body: impl AsRef<[u8]>) {
        self.answer(target, 200, &format!("Content-Type: {content_type}"), body);
    }

    fn redirect(&self, target: &str, to: &str) {
        self.answer(target, 302, &format!("Location: {to}\r\nSet-Cookie: id=1"), "");
    }

    fn heads(&self) -> Vec<String> {
        self.state.lock().unwrap().heads.clone()
    }

    fn targets(&self) -> Vec<String> {
        self.heads().iter().map(|head| head.split(' ').nth(1).unwrap().to_owned()).collect()
    }
}

async fn session_allowing(world: &World, rules: &[&str]) -> Session {
    world.session_with(json!({ "allowedTools": rules })).await
}

async fn fetch(world: &World, session: &mut Session, url: &str) -> ToolResult {
    world.use_tool(session, "WebFetch", json!({ "url": url, "prompt": "What is it?" })).await
}
