//! What the commands share to read from and print to an operator's terminal.

pub mod progress;
pub mod screen;
pub mod text;
