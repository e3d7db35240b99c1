//! Words that are not the model's. They never pass for its message: each is a call of its own, or
//! a notice where that is enough and the editor has them.

use agent_client_protocol::v1::schema as acp;
use clauded_proto::one_line;

use crate::text::printable;
use crate::transcript::document::fence;

const TITLE_CHARS: usize = 160;

pub(super) fn call(title: &str) -> acp::ToolCall {
    acp::ToolCall::new(format!("note-{}", uuid::Uuid::new_v4()), heading(title))
}

pub(super) fn ended(id: acp::ToolCallId) -> acp::SessionUpdate {
    let fields = acp::ToolCallUpdateFields::new().status(acp::ToolCallStatus::Completed);
    acp::SessionUpdate::ToolCallUpdate(acp::ToolCallUpdate::new(id, fields))
}

/// It keeps its place in the transcript.
pub(super) fn remark(text: &str) -> acp::SessionUpdate {
    lasting(text, acp::ToolCallStatus::Completed)
}

pub(super) fn failure(text: &str) -> acp::SessionUpdate {
    lasting(text, acp::ToolCallStatus::Failed)
}

pub(super) fn warning(text: &str, as_notice: bool) -> acp::SessionUpdate {
    if !as_notice {
        return remark(text);
    }
    let title = heading(text);
    let whole = (title != text).then(|| text.to_owned());
    acp::SessionUpdate::Notice(
        acp::Notice::new(acp::NoticeSeverity::Warning, title).description(whole),
    )
}

pub(super) fn output(title: &str, text: &str) -> acp::SessionUpdate {
    let call = call(title).content(vec![verbatim(text)]);
    acp::SessionUpdate::ToolCall(call.status(acp::ToolCallStatus::Completed))
}

/// Editors read content as Markdown, in which a tool's output could load an image or hide a line.
pub(super) fn verbatim(text: &str) -> acp::ToolCallContent {
    fence("", text).trim().into()
}

pub(super) fn heading(text: &str) -> String {
    printable(&one_line(text, TITLE_CHARS))
}

fn lasting(text: &str, status: acp::ToolCallStatus) -> acp::SessionUpdate {
    let call = call(text).status(status);
    let whole = Vec::from_iter((call.title != text).then(|| verbatim(text)));
    acp::SessionUpdate::ToolCall(call.content(whole))
}
