//! Finds the files that a save holds and that are still on disk, so that the next save need not read them.

use std::os::fd::{AsFd, BorrowedFd};

use rustix::fs::OFlags;
use sandyard_snapshot::Time;

use super::tree::Tree;
use crate::cache::Cache;
use crate::fs::{self, Stat};
use crate::{Mounts, Role};

pub struct Recogniser<'a> {
    pub tree: &'a Tree<'a>,
    pub settled_before: Time,
    pub cache: &'a mut Cache,
}

impl Recogniser<'_> {
    /// `is_trusted` says that no folder above can have been renamed since the save, which would bring in other files
    /// with old times. What cannot be looked at is simply read again.
    pub fn visit(&mut self, parent: BorrowedFd<'_>, index: usize, mounts: Option<&Mounts>, is_trusted: bool) {
        let (tree, role) = (self.tree, Mounts::role(mounts));
        let Some(inode) = &tree.entries[index].inode else { return };
        if matches!(role, Some(Role::Foreign | Role::Scratch)) || !is_trusted && mounts.is_none() {
            return;
        }
        let Ok(stat) = Stat::at(parent, tree.name(index)) else { return };
        let is_old = !stat.has_changed_since(self.settled_before);
        let is_folder = tree.entries[index].is_folder();
        if is_trusted && is_old && stat.stamp.modified == inode.metadata.modified && stat.is_folder() == is_folder {
            self.cache.add_saved(&stat, inode);
        }
        if is_folder && let Ok(folder) = fs::open(parent, tree.name(index), OFlags::DIRECTORY) {
            let is_trusted = role == Some(Role::NewerVolume) || is_trusted && (is_old || index == 0 || role.is_some());
            for child in tree.children(index) {
                self.visit(folder.as_fd(), child, Mounts::child(mounts, tree.name(child)), is_trusted);
            }
        }
    }
}
