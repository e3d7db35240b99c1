//! Limits that both sides need to know. `docs/protocol.md` states them for users.

/// One JSON-RPC message, in either direction.
pub const MESSAGE_BYTES: usize = 64 << 20;
/// The text of one prompt. The largest context window holds less than this.
pub const PROMPT_TEXT_BYTES: usize = 8 << 20;
/// Content blocks in one prompt.
pub const PROMPT_BLOCKS: usize = 1000;
/// The length of a client's `promptId`.
pub const PROMPT_ID_BYTES: usize = 1024;
/// Prompts that wait in one session.
pub const QUEUED_PROMPTS: usize = 1000;
/// The names and values of one environment, added up.
pub const ENV_BYTES: usize = 1 << 20;
/// One settings file, and each of the parameters that hold settings or rules.
pub const SETTINGS_BYTES: usize = 1 << 20;
/// The JSON Schema of a session's structured output.
pub const OUTPUT_SCHEMA_BYTES: usize = 200_000;
/// Items in one page of a list, whatever `limit` asks for.
pub const PAGE_ITEMS: u32 = 1000;
/// Items in a page when `limit` is absent.
pub const DEFAULT_PAGE_ITEMS: u32 = 200;
/// A page ends early once it holds this much, but never before its first item.
pub const PAGE_BYTES: usize = 4 << 20;
/// What one `transfer/read` gives of a session that moves.
pub const TRANSFER_CHUNK_BYTES: usize = 1 << 20;
/// All of such a session, with its agents.
pub const TRANSFER_BYTES: u64 = 16 << 30;
/// Calls in one JSON-RPC batch.
pub const BATCH_CALLS: usize = 2000;
/// Unanswered calls on one connection. Further calls wait in the socket.
pub const CALLS_IN_FLIGHT: usize = 4096;
/// Subscriptions on one connection.
pub const SUBSCRIPTIONS: u32 = 16_384;
/// Open WebSocket connections.
pub const CONNECTIONS: usize = 4096;
/// Those of one paired device, with its POSTs that are under way.
pub const DEVICE_CONNECTIONS: usize = 256;
/// Jobs, routines and subscriptions in the whole daemon.
pub const SCHEDULES: u32 = 10_000;
/// The body of one webhook.
pub const WEBHOOK_BYTES: usize = 2 << 20;
/// The name of a note in memory, or of the agent type whose note it is.
pub const NOTE_NAME_BYTES: usize = 120;
/// A note's description.
pub const NOTE_DESCRIPTION_CHARS: usize = 300;
/// A note's body.
pub const NOTE_BYTES: usize = 32 << 10;
/// Notes in one scope of one project or agent type, deleted ones included.
pub const SCOPE_NOTES: usize = 10_000;
/// The versions that are kept of one note.
pub const NOTE_VERSIONS: u32 = 100;
