//! The SQLite store of clauded.
