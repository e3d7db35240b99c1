//! The session actors and agent loop of clauded.
