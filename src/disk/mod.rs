//! The machine's own file system, and the threads that wait for it.

mod locked_dir;
mod real_disk;
#[cfg(test)]
mod tests;
mod workers;

pub use real_disk::RealDisk;
pub use workers::Workers;
