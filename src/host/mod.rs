//! The machine: its clocks, memory, cores and limits.

pub mod allocator;
pub mod clock;
pub mod cpu_layout;
pub mod huge_pages;
pub mod interrupts;
pub mod kernel_files;
pub mod preflight;
pub mod requirements;
pub mod time_slice;
