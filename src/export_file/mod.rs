//! The file that `export` writes and `import` reads: a header, each znode after its parent, and a
//! trailer, as one JSON object a line.

mod lines;
mod reader;
mod tree;
mod writer;
mod znode;

pub use lines::{ExportHeader, ExportTrailer};
pub use reader::ExportReader;
pub use tree::{SubtreeParents, write_tree};
pub use writer::ExportWriter;
pub use znode::{Znode, ZnodeKind, is_carried, is_within};
