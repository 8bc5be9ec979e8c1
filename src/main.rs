//! The `locklab` binary.

/// Runs make many small allocations, and spend a quarter of their time in the system's allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    locklab::cli::main()
}
