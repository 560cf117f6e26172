//! The output of `--show-tree`.

use std::collections::VecDeque;

use spmd::{Plan, Topology, Tree};
use spmd_bench::{Bench, Result};

/// Collective: prints each tree, under a heading if there are several.
pub fn show(bench: &Bench, topologies: &[Topology], roots: &[usize], sizes: &[usize]) -> Result<()> {
    let mut trees = Vec::new();
    for (&topology, &root) in topologies.iter().flat_map(|t| roots.iter().map(move |root| (t, root))) {
        for &bytes in sizes {
            let tree = bench.world().broadcast_tree(root, bytes, Plan::new(topology))?;
            trees.push((bytes, (topology, root, senders(&tree, root))));
        }
    }
    // Only auto's tree can change with the size.
    trees.dedup_by(|later, earlier| later.1 == earlier.1);
    for (bytes, (topology, root, lines)) in &trees {
        if trees.len() > 1 {
            let size = if *topology == Topology::Auto { format!(", {bytes} bytes") } else { String::new() };
            bench.print(&format!("# {topology}, root {root}{size}"))?;
        }
        lines.iter().try_for_each(|line| bench.print(line))?;
    }
    Ok(())
}

/// A line for each rank that sends, from the root down.
fn senders(tree: &Tree, root: usize) -> Vec<String> {
    let (mut lines, mut reached) = (Vec::new(), VecDeque::from([root]));
    while let Some(rank) = reached.pop_front() {
        let children = tree.children(rank);
        let names = Vec::from_iter(children.iter().map(usize::to_string)).join(" ");
        lines.extend((!children.is_empty()).then(|| format!("{rank}: {names}")));
        reached.extend(children);
    }
    lines
}
