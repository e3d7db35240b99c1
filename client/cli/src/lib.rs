//! The commands and terminal UI of claudectl.
