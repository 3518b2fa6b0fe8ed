//! Picks from a save what carries over to another image: the home and the working folder.

use std::path::Path;
use std::sync::Arc;

use sandyard_snapshot::{Content, Entry, Inode, Metadata, Origin};

use super::tree::Tree;
use crate::mounts::names;

/// One list of entries for each folder, from the root down.
pub fn select(entries: &[Entry], old: &Origin, new: &Origin) -> Vec<Vec<Entry>> {
    let (tree, working_dir) = (Tree::new(entries), Path::new(&old.working_dir));
    let mut moves = vec![(Path::new(&old.home), Path::new(&new.home))];
    if !working_dir.starts_with(&old.home) {
        moves.push((working_dir, working_dir));
    }
    moves.into_iter().filter_map(|(from, to)| graft(&tree, from, to, old, new)).collect()
}

fn graft(tree: &Tree<'_>, from: &Path, to: &Path, old: &Origin, new: &Origin) -> Option<Vec<Entry>> {
    let top = names(from).try_fold(0, |folder, name| tree.children(folder).find(|it| tree.name(*it) == name))?;
    let path = Vec::from_iter(names(to));
    let (top_name, above) = path.split_last()?;
    // The root would bring the whole of the old system along.
    if top == 0 || !tree.entries[top].is_folder() {
        return None;
    }
    let metadata = Metadata { mode: 0o755, xattrs: Box::default(), ..tree.inode(top).metadata.clone() };
    let folder = Arc::new(Inode { metadata, link_group: 0, content: Content::Folder });
    let mut grafted = Vec::new();
    for (name, depth) in std::iter::once(&[][..]).chain(above.iter().copied()).zip(0..) {
        grafted.push(Entry { depth, name: name.into(), inode: Some(folder.clone()) });
    }
    let (old_depth, new_depth) = (tree.entries[top].depth, u16::try_from(path.len()).ok()?);
    for entry in &tree.entries[top..tree.end(top)] {
        let name = if entry.depth == old_depth { (*top_name).into() } else { entry.name.clone() };
        let inode = entry.inode.clone().map(|inode| change_owner(inode, old, new));
        grafted.push(Entry { depth: entry.depth - old_depth + new_depth, name, inode });
    }
    Some(grafted)
}

/// What was the default user's stays the default user's.
fn change_owner(mut inode: Arc<Inode>, old: &Origin, new: &Origin) -> Arc<Inode> {
    if inode.metadata.uid == old.uid && (old.uid, old.gid) != (new.uid, new.gid) {
        let metadata = &mut Arc::make_mut(&mut inode).metadata;
        (metadata.uid, metadata.gid) = (new.uid, if metadata.gid == old.gid { new.gid } else { metadata.gid });
    }
    inode
}
