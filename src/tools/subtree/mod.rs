//! `ringkeeper export`, `import` and `undelete`.

mod apply;
mod deletions;
mod endpoint;
mod export;
mod history;
mod loaded;
mod plan;
mod requests;
mod survey;
mod walk;

pub use apply::{ImportOptions, Importer};
pub use endpoint::Endpoint;
pub use export::{ExportSource, Exported};
pub use history::AsOf;
pub use loaded::Subtree;
