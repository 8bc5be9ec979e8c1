//! The `locklab` binary.

fn main() -> std::process::ExitCode {
    locklab::cli::main()
}
