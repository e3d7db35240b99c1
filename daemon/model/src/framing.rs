//! Cuts a response's bytes into events: server-sent ones, or the binary frames of Bedrock.

use std::io;

use aws_smithy_eventstream::frame::{DecodedFrame, MessageFrameDecoder};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::{Bytes, BytesMut};
use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt, TryStreamExt};
use reqwest::Response;
use reqwest::header::CONTENT_TYPE;
use serde_json::{Value, json};
use sse_stream::SseByteStream;

use crate::ModelError;
use crate::error::{header, root_cause};

/// The longest reply that a model may write takes about a tenth of this.
const STREAM_BYTES: usize = 256 << 20;

pub(crate) struct Event {
    pub(crate) name: Option<String>,
    pub(crate) data: Option<String>,
}

pub(crate) type Events = BoxStream<'static, Result<Event, ModelError>>;

/// The content type decides, since a gateway before Bedrock may answer in either form.
pub(crate) fn events(response: Response) -> Result<Events, ModelError> {
    let content_type = header(response.headers(), CONTENT_TYPE.as_str()).unwrap_or_default();
    if content_type.contains("text/event-stream") {
        let events = SseByteStream::new(bounded(response));
        let events = events.map_ok(|event| Event { name: event.event, data: event.data });
        Ok(events.map_err(|error| broke_off(&error)).boxed())
    } else if content_type.contains("vnd.amazon.eventstream") {
        Ok(frames(bounded(response).boxed()))
    } else {
        let cause = format!("it answered with {content_type:?} and not with an event stream");
        Err(ModelError::refused(cause))
    }
}

fn frames(chunks: BoxStream<'static, io::Result<Bytes>>) -> Events {
    let start = (chunks, BytesMut::new(), MessageFrameDecoder::new_with_size_limits());
    let frames = futures_util::stream::try_unfold(start, |state| async move {
        let (mut chunks, mut buffer, mut decoder) = state;
        loop {
            let frame = decoder.decode_frame(&mut buffer).map_err(|error| broke_off(&error))?;
            if let DecodedFrame::Complete(message) = frame {
                let header = |name: &str| {
                    let found = message.headers().iter().find(|it| it.name().as_str() == name)?;
                    Some(found.value().as_string().ok()?.as_str())
                };
                let failure = header(":exception-type").or(header(":error-code"));
                let event = unwrapped(message.payload(), failure, header(":error-message"))?;
                return Ok(Some((event, (chunks, buffer, decoder))));
            }
            match chunks.try_next().await.map_err(|error| broke_off(&error))? {
                Some(chunk) => buffer.extend_from_slice(&chunk),
                None => return Ok(None),
            }
        }
    });
    frames.boxed()
}

/// A frame holds an event of the Messages API in base64, or else an exception.
fn unwrapped(
    payload: &[u8],
    failure: Option<&str>,
    said: Option<&str>,
) -> Result<Event, ModelError> {
    let payload: Value = serde_json::from_slice(payload).unwrap_or_default();
    if let Some(failure) = failure {
        let code = match &*failure.to_ascii_lowercase() {
            "validationexception" => 400,
            "accessdeniedexception" => 403,
            "throttlingexception" => 429,
            "serviceunavailableexception" => 529,
            _ => 500,
        };
        let message = payload["message"].as_str().or(said).unwrap_or(failure);
        return Err(ModelError::from_event(&json!({ "code": code, "message": message })));
    }
    let bytes = payload["bytes"].as_str().map(|text| BASE64_STANDARD.decode(text)).transpose();
    let bytes = bytes.map_err(|error| broke_off(&error))?;
    let data = bytes.map(String::from_utf8).transpose().map_err(|error| broke_off(&error))?;
    Ok(Event { name: None, data })
}

fn bounded(response: Response) -> impl Stream<Item = io::Result<Bytes>> + Send {
    let mut total = 0;
    response.bytes_stream().map_err(io::Error::other).map(move |chunk| {
        total += chunk.as_ref().map_or(0, Bytes::len);
        if total > STREAM_BYTES { Err(io::Error::other("it never ends")) } else { chunk }
    })
}

fn broke_off(error: &(dyn std::error::Error + 'static)) -> ModelError {
    ModelError::passing(format!("the reply broke off: {}", root_cause(error)))
}
