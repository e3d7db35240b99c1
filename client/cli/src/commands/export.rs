//! `claudectl export`.

use std::io::{BufWriter, Write};
use std::path::Path;

use clauded_connection::Connection;
use clauded_proto::Session;

use crate::args::ExportFormat;
use crate::error::{Error, Result};
use crate::transcript::document::Document;
use crate::{output, sessions};

pub(super) async fn run(id: &str, format: ExportFormat, path: Option<&Path>) -> Result<()> {
    let (connection, session) = sessions::reach(id).await?;
    let Some(path) = path else {
        // Both formats spell out or escape control characters.
        return export(&connection, &session, format, output::verbatim).await;
    };
    let mut file = BufWriter::new(std::fs::File::create(path).map_err(Error::file(path))?);
    let write = |text: &str| file.write_all(text.as_bytes()).map_err(Error::file(path));
    export(&connection, &session, format, write).await?;
    file.flush().map_err(Error::file(path))
}

async fn export(
    connection: &Connection,
    session: &Session,
    format: ExportFormat,
    mut write: impl FnMut(&str) -> Result<()>,
) -> Result<()> {
    let mut document = Document::default();
    if format == ExportFormat::Markdown {
        write(&Document::heading(session))?;
    }
    sessions::for_each_event(connection, session, |event| match format {
        ExportFormat::Markdown => write(&document.section(event)),
        ExportFormat::Jsonl => write(&output::json_line(event)?),
    })
    .await
}
