//! The machine: its clocks, memory, cores and limits.

pub mod allocator;
pub(crate) mod clock;
pub(crate) mod cpu_layout;
pub(crate) mod descriptors;
pub(crate) mod huge_pages;
pub(crate) mod interrupts;
pub(crate) mod io_driver;
pub(crate) mod kernel_files;
pub(crate) mod listen;
pub(crate) mod memory;
pub(crate) mod memory_release;
pub(crate) mod numa;
pub(crate) mod ports;
pub(crate) mod preflight;
pub(crate) mod requirements;
pub(crate) mod sockets;
pub(crate) mod time_slice;
