//! Navigates a list of entries as a tree, and opens the folders that it names.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use rustix::fs::{Mode, OFlags, openat};
use sandyard_snapshot::{Entry, Inode};

use crate::fs::NO_FOLLOW;
use crate::{Error, Result};

pub struct Tree<'a> {
    pub entries: &'a [Entry],
    parents: Vec<u32>,
    /// For each entry, the first that is not below it.
    ends: Vec<u32>,
}

impl<'a> Tree<'a> {
    pub fn new(entries: &'a [Entry]) -> Self {
        let (mut parents, mut ends) = (vec![0; entries.len()], vec![entries.len() as u32; entries.len()]);
        let mut open: Vec<u32> = Vec::new();
        for (index, entry) in entries.iter().enumerate() {
            open.drain(usize::from(entry.depth)..).for_each(|closed| ends[closed as usize] = index as u32);
            parents[index] = open.last().copied().unwrap_or(0);
            open.push(index as u32);
        }
        Self { entries, parents, ends }
    }

    /// That of the root is `.`, so that it can be opened from itself.
    pub fn name(&self, index: usize) -> &'a [u8] {
        if index == 0 { b"." } else { &self.entries[index].name }
    }

    /// For an entry that is known to have one.
    pub fn inode(&self, index: usize) -> &'a Arc<Inode> {
        self.entries[index].inode.as_ref().expect("only entries with an inode are written")
    }

    pub fn end(&self, index: usize) -> usize {
        self.ends[index] as usize
    }

    pub fn children(&self, index: usize) -> impl Iterator<Item = usize> {
        let inside = move |child: usize| (child < self.end(index)).then_some(child);
        std::iter::successors(inside(index + 1), move |child| inside(self.end(*child)))
    }

    /// Adds the entry's path to an error.
    pub fn error_at<T>(&self, index: usize, outcome: Result<T>) -> Result<T> {
        outcome.map_err(|error: Error| error.at(&self.entries[..=index]))
    }
}

/// Keeps the folders above the latest entry open, since the next one is usually near it.
pub struct Cursor<'a> {
    tree: &'a Tree<'a>,
    root: BorrowedFd<'a>,
    /// From depth 1 downwards.
    open: Vec<(usize, OwnedFd)>,
}

impl<'a> Cursor<'a> {
    pub fn new(tree: &'a Tree<'a>, root: BorrowedFd<'a>) -> Self {
        Self { tree, root, open: Vec::new() }
    }

    pub fn parent_of(&mut self, index: usize) -> Result<BorrowedFd<'_>> {
        let (mut folder, mut missing) = (self.tree.parents[index] as usize, Vec::new());
        let depth = |folder: usize| usize::from(self.tree.entries[folder].depth);
        while folder != 0 && self.open.get(depth(folder) - 1).is_none_or(|(open, _)| *open != folder) {
            missing.push(folder);
            folder = self.tree.parents[folder] as usize;
        }
        self.open.truncate(depth(folder));
        for folder in missing.into_iter().rev() {
            let flags = OFlags::PATH | OFlags::DIRECTORY | NO_FOLLOW;
            let opened = openat(self.innermost(), self.tree.name(folder), flags, Mode::empty())?;
            self.open.push((folder, opened));
        }
        Ok(self.innermost())
    }

    fn innermost(&self) -> BorrowedFd<'_> {
        self.open.last().map_or(self.root, |(_, folder)| folder.as_fd())
    }
}
