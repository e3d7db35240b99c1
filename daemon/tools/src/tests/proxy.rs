//! The sandbox's proxy, with bash as its client and a server on loopback.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};

use super::sandbox::Sandboxed;
use super::*;

type Question = (String, u16, oneshot::Sender<Result<(), String>>);

/// Answers each request with the request's own head. Returns its port.
async fn echo_server() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        while let Ok((mut stream, _)) = listener.accept().await {
            let mut head = Vec::new();
            while !head.ends_with(b"\r\n\r\n") && stream.read_buf(&mut head).await.unwrap() > 0 {}
            let start = format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", head.len());
            stream.write_all(&[start.as_bytes(), &head].concat()).await.unwrap();
        }
    });
    port
}

fn questions(sandbox: &mut Sandboxed) -> mpsc::UnboundedReceiver<Question> {
    let (sender, questions) = mpsc::unbounded_channel();
    sandbox.may_connect = Arc::new(move |host, port| {
        let (answer, answered) = oneshot::channel();
        sender.send((host, port, answer)).unwrap();
        Box::pin(async { answered.await.unwrap() })
    });
    questions
}

fn send(text: &str) -> String {
    format!("(exec 5<>/dev/tcp/127.0.0.1/${{https_proxy##*:}}; printf '{text}' >&5; cat <&5)")
}

fn get(host: &str, port: u16) -> String {
    let headers = r"Host: other\r\nProxy-Authorization: x\r\nConnection: close";
    send(&format!(r"GET http://{host}:{port}/path?q HTTP/1.1\r\n{headers}\r\n\r\n"))
}

#[tokio::test]
async fn an_allowed_host_is_asked_about_once_and_reached_both_ways() {
    let Some(mut sandbox) = Sandboxed::new().await else { return };
    let (port, mut questions) = (echo_server().await, questions(&mut sandbox));
    let tunnel = send(&format!(r"CONNECT 127.0.0.1:{port} HTTP/1.1\r\n\r\nthrough\r\n\r\n"));
    let command = format!("{} > plain & {tunnel} > tunnel; wait", get("127.1", port));
    let job = sandbox.start(&command).await;
    let (host, asked_port, answer) = questions.recv().await.unwrap();
    assert_eq!((host.as_str(), asked_port), ("127.0.0.1", port));
    answer.send(Ok(())).unwrap();
    assert_eq!(job.end().await.summary, "The command ended with exit code 0.");
    assert!(questions.is_empty());

    let text = |name| String::from_utf8(sandbox.session.bytes(name)).unwrap();
    let forwarded = format!("\r\n\r\nGET /path?q HTTP/1.1\r\nHost: 127.1:{port}\r\n\r\n");
    assert_has(&text("plain"), &forwarded);
    assert!(text("tunnel").starts_with("HTTP/1.1 200"));
    assert_has(&text("tunnel"), "\r\n\r\nthrough\r\n\r\n");
}

#[tokio::test]
async fn a_refusal_reaches_the_command_and_the_model() {
    let Some(sandbox) = Sandboxed::new().await else { return };
    let text = sandbox.bash(&get("LocalHost.", echo_server().await)).await;
    assert!(text.starts_with("HTTP/1.1 403"), "{text}");
    let refusal = "The sandbox refused a connection to localhost: no rule allows it";
    assert_has(&text, &format!("\r\n\r\n{refusal}\n[{refusal}.]"));

    for request in [r"GET / HTTP/1.1\r\nConnection: close\r\n\r\n", r"nonsense\r\n\r\n"] {
        assert_has(&sandbox.bash(&send(request)).await, "HTTP/1.1 400");
    }
}

#[tokio::test]
async fn the_timeout_stands_still_while_a_question_waits() {
    let Some(mut sandbox) = Sandboxed::new().await else { return };
    let (port, mut questions) = (echo_server().await, questions(&mut sandbox));
    let command = format!("{}; sleep 300", get("localhost", port));
    let slow_user = async {
        let (_, _, answer) = questions.recv().await.unwrap();
        // The passing of time is what is tested.
        tokio::time::sleep(Duration::from_millis(2500)).await;
        answer.send(Ok(())).unwrap();
    };
    let call = sandbox.call(json!({ "command": command, "timeout": 2000 }));
    let (output, ()) = tokio::join!(call, slow_user);
    assert_has(&output.text, "200 OK");
    assert_has(&output.text, "timed out");
}

#[tokio::test]
async fn a_question_is_withdrawn_when_its_command_ends() {
    let Some(mut sandbox) = Sandboxed::new().await else { return };
    let (port, mut questions) = (echo_server().await, questions(&mut sandbox));
    let job = sandbox.start(&get("localhost", port)).await;
    let (_, _, answer) = questions.recv().await.unwrap();
    assert!(!answer.is_closed());
    job.stop().await;
    until("the question to go", || answer.is_closed()).await;
}
