//! Child processes.

pub struct Processes {}
