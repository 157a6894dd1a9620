//! The subtrees under which a path is counted.

/// Deeper subtrees have no rows of their own. Their znodes do.
const DEPTH_MAX: usize = 8;

/// Outermost first, and ending with the path itself. The root is left out: its figures are the total.
pub(super) fn subtrees_of(path: &str) -> impl Iterator<Item = &str> {
    let ends = path.match_indices('/').skip(1).map(|(end, _)| end).chain([path.len()]);
    ends.take(DEPTH_MAX).filter(|&end| end > 1).map(|end| &path[..end])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_in_its_own_subtree_and_in_those_of_its_ancestors() {
        let subtrees = |path| Vec::from_iter(subtrees_of(path));
        assert_eq!(subtrees("/a/é/c"), ["/a", "/a/é", "/a/é/c"]);
        assert_eq!(subtrees("/1/2/3/4/5/6/7/8/9").last(), Some(&"/1/2/3/4/5/6/7/8"));
        assert!(subtrees("/").is_empty() && subtrees("").is_empty());
    }
}
