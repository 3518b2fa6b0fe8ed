//! Brings back the files of a save. No other process may be writing meanwhile.
//!
//! [`plan`] makes the folders, then each pack is fetched once and written wherever it is needed, and metadata comes
//! last. A restore that was cut short can be run again.

mod carry;
mod fetch;
mod plan;
mod recognise;
mod tree;
mod write;

use std::collections::HashMap;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::PathBuf;

use parking_lot::Mutex;
use rustix::fs::{AtFlags, OFlags, ftruncate, linkat};
use sandyard_snapshot::{Content, Entry, Manifest, Origin, Time, index};

pub use self::fetch::Save;
use self::plan::{Planner, RestoreMode, Task};
use self::recognise::Recogniser;
use self::tree::{Cursor, Tree};
use crate::cache::{Cache, CachedInode};
use crate::fs::{self, FileId, Stat};
use crate::{Latest, Mounts, Result, Store, Tracker};

const MAX_NAMED_PATHS: usize = 3;

struct RestoreOptions<'a> {
    store: &'a dyn Store,
    manifest: &'a Manifest,
    root: BorrowedFd<'a>,
    mounts: &'a Mounts,
    earlier: HashMap<FileId, CachedInode>,
    cache: &'a mut Cache,
}

impl Tracker {
    /// Makes the files equal to a save of the same image. Gives the first few paths that had no place here, as when a
    /// volume is now mounted over them.
    pub fn restore(&mut self, store: &dyn Store, save: Save, mounts: &Mounts) -> Result<Vec<PathBuf>> {
        let left_out = self.apply(store, &save, mounts, &[&save.entries], RestoreMode::Replace)?;
        self.latest = Some(Latest { manifest: save.hash, entries: save.entries });
        Ok(left_out)
    }

    /// Adds the home and working folders of a save of another image.
    pub fn carry_over(&mut self, store: &dyn Store, save: &Save, mounts: &Mounts, to: &Origin) -> Result<Vec<PathBuf>> {
        let lists = carry::select(&save.entries, &save.manifest.origin, to);
        self.apply(store, save, mounts, &Vec::from_iter(lists.iter().map(Vec::as_slice)), RestoreMode::Add)
    }

    /// Resumes from a save that an earlier run of the agent made of these same files.
    pub fn resume(&mut self, save: Save, mounts: &Mounts) -> Result<()> {
        self.cache = Cache::of_save(&save.manifest, &save.entries);
        self.recognise(&save.entries, save.manifest.settled_before, mounts, true)?;
        self.latest = Some(Latest { manifest: save.hash, entries: save.entries });
        Ok(())
    }

    /// Looks at the volumes that the restore left alone. It can wait until the sandbox is serving.
    pub fn recognise_volumes(&mut self, settled_before: Time, mounts: &Mounts) -> Result<()> {
        let Some(latest) = self.latest.take() else { return Ok(()) };
        let outcome = self.recognise(&latest.entries, settled_before, mounts, false);
        self.latest = Some(latest);
        outcome
    }

    fn recognise(&mut self, entries: &[Entry], settled_before: Time, mounts: &Mounts, trusts_root: bool) -> Result<()> {
        let (root, tree) = (fs::open_root(self.image.root())?, Tree::new(entries));
        Recogniser { tree: &tree, settled_before, cache: &mut self.cache }.visit(
            root.as_fd(),
            0,
            Some(mounts),
            trusts_root,
        );
        Ok(())
    }

    fn apply(
        &mut self,
        store: &dyn Store,
        save: &Save,
        mounts: &Mounts,
        lists: &[&[Entry]],
        restore_mode: RestoreMode,
    ) -> Result<Vec<PathBuf>> {
        self.latest = None;
        let earlier = std::mem::replace(&mut self.cache, Cache::of_save(&save.manifest, &save.entries)).inodes;
        let (root, manifest) = (fs::open_root(self.image.root())?, &save.manifest);
        let mut restoring =
            RestoreOptions { store, manifest, root: root.as_fd(), mounts, earlier, cache: &mut self.cache };
        let mut left_out = Vec::new();
        for entries in lists {
            let indices = restoring.run(&Tree::new(entries), restore_mode)?;
            left_out.extend(indices.iter().take(MAX_NAMED_PATHS).map(|it| index::path_of_last(&entries[..=*it])));
        }
        // From here on, any change gives a file another stamp than the one that was recorded.
        self.image.next_tick();
        Ok(left_out)
    }
}

impl RestoreOptions<'_> {
    fn run(&mut self, tree: &Tree<'_>, restore_mode: RestoreMode) -> Result<Vec<usize>> {
        let root = self.root;
        let plan = Planner::new(tree, restore_mode, &self.earlier, self.cache).run(root, self.mounts)?;

        let cache = Mutex::new(&mut *self.cache);
        fetch::for_each_pack(self.store, self.manifest, &plan.tasks, |tasks, pack| {
            let mut cursor = Cursor::new(tree, root);
            tasks.iter().try_for_each(|task| match task {
                Task::Create(index) => {
                    let stat = tree.error_at(*index, create(&mut cursor, tree, *index, pack))?;
                    cache.lock().add_saved(&stat, tree.inode(*index));
                    Ok(())
                }
                Task::Fill(index, range) => {
                    let filled = cursor.parent_of(*index).and_then(|folder| {
                        let file = write::open(folder, tree.name(*index), OFlags::empty())?;
                        Ok(write::fill(file.as_fd(), &tree.inode(*index).extents()[range.clone()], pack)?)
                    });
                    tree.error_at(*index, filled)
                }
            })
        })?;

        let (mut cursor, mut source) = (Cursor::new(tree, root), Cursor::new(tree, root));
        for &(index, first) in &plan.links {
            let (from, to) = (source.parent_of(first)?, cursor.parent_of(index)?);
            let linked = linkat(from, tree.name(first), to, tree.name(index), AtFlags::empty());
            tree.error_at(index, linked.map_err(Into::into))?;
        }
        for &index in &plan.unfinished {
            let stat = tree.error_at(index, finish(&mut cursor, tree, index))?;
            self.cache.add_saved(&stat, tree.inode(index));
        }
        Ok(plan.left_out)
    }
}

fn create(cursor: &mut Cursor<'_>, tree: &Tree<'_>, index: usize, pack: &[u8]) -> Result<Stat> {
    let inode = tree.inode(index);
    let file = write::open(cursor.parent_of(index)?, tree.name(index), write::CREATE)?;
    write::fill(file.as_fd(), inode.extents(), pack)?;
    let written = inode.extents().last().map_or(0, |last| last.offset + u64::from(last.chunk.length));
    if let Content::File { size, .. } = inode.content
        && size > written
    {
        ftruncate(&file, size)?;
    }
    Ok(write::set_metadata(file.as_fd(), &inode.metadata)?)
}

fn finish(cursor: &mut Cursor<'_>, tree: &Tree<'_>, index: usize) -> Result<Stat> {
    let (folder, name) = (cursor.parent_of(index)?, tree.name(index));
    let file = match tree.entries[index].is_folder() {
        true => fs::open(folder, name, OFlags::DIRECTORY),
        false => write::open(folder, name, OFlags::empty()),
    };
    Ok(write::set_metadata(file?.as_fd(), &tree.inode(index).metadata)?)
}
