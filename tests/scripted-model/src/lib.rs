//! A scripted Messages API server for testing clauded.
