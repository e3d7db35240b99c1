//! The daemon.

fn main() -> std::process::ExitCode {
    clauded_server::main()
}
