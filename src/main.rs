use std::process::ExitCode;

use ringkeeper::host::allocator::Allocator;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

fn main() -> ExitCode {
    ringkeeper::cli::run()
}
