//! The `claudectl` program.

fn main() -> std::process::ExitCode {
    clauded_cli::run()
}
