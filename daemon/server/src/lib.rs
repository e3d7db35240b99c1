//! The listeners and RPC methods of clauded.
