//! HTTP/1.1 on a bare socket. A framework would not let a script choose where bytes are split, or
//! promise that everything before a cut is sent.

use std::collections::BTreeMap;
use std::io;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use crate::Request;

pub(crate) struct Connection {
    socket: BufReader<TcpStream>,
    /// The end of a chunked body is not looked for, so no further request can be read.
    has_unread_body: bool,
}

impl Connection {
    pub(crate) fn new(socket: TcpStream) -> io::Result<Self> {
        socket.set_nodelay(true)?;
        Ok(Self { socket: BufReader::new(socket), has_unread_body: false })
    }

    /// Nothing once the client has hung up.
    pub(crate) async fn read_request(&mut self) -> io::Result<Option<Request>> {
        if self.has_unread_body {
            self.socket.shutdown().await?;
            self.wait_for_hang_up().await?;
            return Ok(None);
        }
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            if self.socket.read_until(b'\n', &mut head).await? == 0 {
                return Ok(None);
            }
        }
        let mut slots = [httparse::EMPTY_HEADER; 100];
        let mut parsed = httparse::Request::new(&mut slots);
        parsed.parse(&head).map_err(io::Error::other)?;
        let mut headers = BTreeMap::<String, String>::new();
        for header in &*parsed.headers {
            let value = String::from_utf8_lossy(header.value);
            headers
                .entry(header.name.to_ascii_lowercase())
                .and_modify(|earlier| *earlier = format!("{earlier},{value}"))
                .or_insert_with(|| value.to_string());
        }
        self.has_unread_body = headers.contains_key("transfer-encoding");
        let length = headers.get("content-length").and_then(|length| length.parse().ok());
        let mut body = vec![0; length.unwrap_or(0)];
        self.socket.read_exact(&mut body).await?;
        let [method, path] = [parsed.method, parsed.path].map(|text| text.unwrap_or("").to_owned());
        // As a proxy it gets whole URLs.
        let after_host = path.strip_prefix("http://").and_then(|url| Some(&url[url.find('/')?..]));
        let path = after_host.unwrap_or(&path).to_owned();
        Ok(Some(Request::new(method, path, headers, body)))
    }

    pub(crate) async fn write_head(
        &mut self,
        status: u16,
        headers: &[(String, String)],
    ) -> io::Result<()> {
        let mut head = format!("HTTP/1.1 {status} \r\ntransfer-encoding: chunked\r\n");
        head.extend(headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")));
        self.socket.write_all(format!("{head}\r\n").as_bytes()).await
    }

    /// The client gets each chunk as a piece of its own, however the network joins them.
    pub(crate) async fn write_chunk(&mut self, bytes: &[u8]) -> io::Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        let size = format!("{:x}\r\n", bytes.len());
        self.socket.write_all(&[size.as_bytes(), bytes, b"\r\n"].concat()).await
    }

    pub(crate) async fn end_body(&mut self) -> io::Result<()> {
        self.socket.write_all(b"0\r\n\r\n").await
    }

    pub(crate) async fn wait_for_hang_up(&mut self) -> io::Result<()> {
        tokio::io::copy(&mut self.socket, &mut tokio::io::sink()).await.map(drop)
    }
}
