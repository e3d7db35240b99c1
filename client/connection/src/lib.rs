//! A typed client for clauded that reconnects and resumes.
