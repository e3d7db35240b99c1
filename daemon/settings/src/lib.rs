//! Configuration, environments and instructions for clauded.
