//! The first step of a restore: makes the folders, removes what is in the way, and lists what is left to write.
//!
//! Only this step decides where to write. It goes down from the root one name at a time, follows no link, and enters no
//! mount that is not ours.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};

use rustix::fs::{Access, AtFlags, FileType, Mode, OFlags, accessat, ftruncate, mkdirat};
use rustix::io::Errno;
use sandyard_snapshot::{Content, Inode};

use super::tree::Tree;
use super::write::{self, CREATE, PRIVATE_FILE, PRIVATE_FOLDER};
use crate::cache::{Cache, CachedInode};
use crate::fs::{self, FileId, Stat};
use crate::{Error, Mounts, Result, Role};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RestoreMode {
    /// The files become equal to the save.
    Replace,
    /// Nothing is deleted, folders that exist keep their metadata, and what does not fit is left out.
    Add,
}

/// What to do with one pack.
pub enum Task {
    /// Make and finish a file that lies wholly in it.
    Create(usize),
    /// Write these extents of a file that exists.
    Fill(usize, Range<usize>),
}

#[derive(Default)]
pub struct Plan {
    pub tasks: BTreeMap<u32, Vec<Task>>,
    /// Each with the entry that it is a hard link to.
    pub links: Vec<(usize, usize)>,
    /// Files and folders whose metadata is set at the end, children before their parents.
    pub unfinished: Vec<usize>,
    pub left_out: Vec<usize>,
}

pub struct Planner<'a> {
    tree: &'a Tree<'a>,
    restore_mode: RestoreMode,
    /// What an earlier restore wrote.
    earlier: &'a HashMap<FileId, CachedInode>,
    cache: &'a mut Cache,
    uid: u32,
    /// The first entry of each link group on each volume.
    first_links: HashMap<(u64, usize), usize>,
    plan: Plan,
}

#[derive(Clone, Copy)]
struct RestoreContext<'a> {
    folder: BorrowedFd<'a>,
    is_writable: bool,
    /// False if the name is known to be free.
    may_exist: bool,
    mounts: Option<&'a Mounts>,
    /// The entry at which its volume is mounted.
    volume: usize,
}

impl<'a> Planner<'a> {
    pub fn new(
        tree: &'a Tree<'a>,
        restore_mode: RestoreMode,
        earlier: &'a HashMap<FileId, CachedInode>,
        cache: &'a mut Cache,
    ) -> Self {
        Self {
            tree,
            restore_mode,
            earlier,
            cache,
            uid: fs::own_uid(),
            first_links: HashMap::new(),
            plan: Plan::default(),
        }
    }

    pub fn run(mut self, root: BorrowedFd<'_>, mounts: &Mounts) -> Result<Plan> {
        self.visit(
            0,
            RestoreContext { folder: root, is_writable: false, may_exist: true, mounts: Some(mounts), volume: 0 },
        )?;
        Ok(self.plan)
    }

    fn visit(&mut self, index: usize, place: RestoreContext<'_>) -> Result<()> {
        let Some(inode) = &self.tree.entries[index].inode else { return Ok(()) };
        // What the runtime made in the pod that saved is not the user's, and cannot be made without root.
        let is_dispensable = self.restore_mode == RestoreMode::Add || self.uid != 0 && inode.metadata.uid != self.uid;
        match self.place(index, inode, place) {
            Ok(true) => {}
            Ok(false) => self.plan.left_out.push(index),
            Err(Error::Os(errno)) if fs::is_denial(errno) && is_dispensable => self.plan.left_out.push(index),
            Err(error) => return self.tree.error_at(index, Err(error)),
        }
        Ok(())
    }

    /// False if the entry has no place here.
    fn place(&mut self, index: usize, inode: &Inode, mut place: RestoreContext<'_>) -> Result<bool> {
        let role = Mounts::role(place.mounts);
        match role {
            Some(Role::NewerVolume) => return Ok(true),
            Some(Role::Foreign | Role::Scratch) => return Ok(false),
            Some(Role::Volume) => place.volume = index,
            None => {}
        }
        let present = match place.may_exist.then(|| Stat::at(place.folder, self.tree.name(index))) {
            None | Some(Err(Errno::NOENT)) => None,
            Some(stat) => Some(stat?),
        };
        let is_folder = inode.content == Content::Folder;
        if let Some(present) = &present {
            let is_fixed = self.restore_mode == RestoreMode::Add || place.mounts.is_some();
            if present.is_mount_root && role.is_none() && index > 0 || is_fixed && present.is_folder() != is_folder {
                return Ok(false);
            }
        }
        if is_folder { self.folder(index, present, place).map(|()| true) } else { self.leaf(index, present, place) }
    }

    fn folder(&mut self, index: usize, present: Option<Stat>, place: RestoreContext<'_>) -> Result<()> {
        let (tree, name) = (self.tree, self.tree.name(index));
        let existing = present.filter(Stat::is_folder);
        let folder = match &existing {
            Some(_) if self.restore_mode == RestoreMode::Add => fs::open(place.folder, name, OFlags::DIRECTORY)?,
            Some(stat) => write::enter(place.folder, name, stat)?,
            None => {
                make_room(name, present.is_some(), place)?;
                mkdirat(place.folder, name, Mode::from_raw_mode(PRIVATE_FOLDER.into()))?;
                fs::open(place.folder, name, OFlags::DIRECTORY)?
            }
        };
        let folder = folder.as_fd();
        let is_writable = existing.is_none() || accessat(folder, c".", Access::WRITE_OK, AtFlags::empty()).is_ok();
        let is_replaced = existing.is_none() || self.restore_mode == RestoreMode::Replace;
        if existing.is_some() && is_replaced {
            write::clear_xattrs(folder)?;
            if is_writable {
                self.remove_unlisted(index, folder, place.mounts)?;
            }
        }
        for child in tree.children(index) {
            let mounts = Mounts::child(place.mounts, tree.name(child));
            self.visit(
                child,
                RestoreContext { folder, is_writable, may_exist: existing.is_some(), mounts, volume: place.volume },
            )?;
        }
        self.plan.unfinished.extend(is_replaced.then_some(index));
        Ok(())
    }

    fn remove_unlisted(&self, index: usize, folder: BorrowedFd<'_>, mounts: Option<&Mounts>) -> Result<()> {
        let listed = Vec::from_iter(self.tree.children(index).map(|child| self.tree.name(child)));
        for name in fs::list(folder)? {
            let name = name.to_bytes();
            if listed.binary_search(&name).is_err() && !is_agent_socket(folder, name) {
                match write::remove(folder, name, Mounts::child(mounts, name)) {
                    // The user could not have deleted it either, so the runtime made it for this pod.
                    Err(errno) if fs::is_denial(errno) && self.uid != 0 => {}
                    outcome => outcome?,
                }
            }
        }
        Ok(())
    }

    fn leaf(&mut self, index: usize, present: Option<Stat>, place: RestoreContext<'_>) -> Result<bool> {
        let (name, inode) = (self.tree.name(index), self.tree.inode(index));
        if let Some(present) = present.filter(|present| self.is_current(present, inode)) {
            self.cache.add_saved(&present, inode);
            return Ok(true);
        }
        let size = if let Content::File { size, .. } = inode.content { Some(size) } else { None };
        match (make_room(name, present.is_some(), place), present, size) {
            // A file that the user may write can lie in a folder that the user may not.
            (Err(errno), Some(present), Some(size))
                if fs::is_denial(errno) && present.kind == FileType::RegularFile =>
            {
                if present.locks_out(self.uid, PRIVATE_FILE) {
                    fs::set_mode(place.folder, name, present.mode | PRIVATE_FILE)?;
                }
                let file = write::open(place.folder, name, OFlags::TRUNC)?;
                write::clear_xattrs(file.as_fd())?;
                return self.fill_later(index, file.as_fd(), size);
            }
            (outcome, ..) => outcome?,
        }

        let group = (inode.link_group != 0).then_some((inode.link_group, place.volume));
        let first = group.and_then(|group| self.first_links.get(&group).copied());
        if let Some(first) = first.filter(|first| self.tree.inode(*first) == inode) {
            self.plan.links.push((index, first));
            return Ok(true);
        }
        match (size, inode.extents()) {
            (Some(_), extents @ [first, ..])
                if group.is_none() && extents.iter().all(|it| it.chunk.pack == first.chunk.pack) =>
            {
                self.plan.tasks.entry(first.chunk.pack).or_default().push(Task::Create(index));
            }
            (Some(size), _) => {
                self.fill_later(index, write::open(place.folder, name, CREATE)?.as_fd(), size)?;
            }
            (None, _) => match write::make_special(place.folder, name, inode) {
                // Not every pod may make devices.
                Err(Errno::PERM) => return Ok(false),
                stat => self.cache.add_saved(&stat?, inode),
            },
        }
        self.first_links.extend(group.map(|group| (group, index)));
        Ok(true)
    }

    fn is_current(&self, present: &Stat, inode: &Inode) -> bool {
        let is_same = |known: &CachedInode| known.is_settled && known.stamp == present.stamp && *known.inode == *inode;
        inode.link_group == 0 && self.earlier.get(&present.id).is_some_and(is_same)
    }

    fn fill_later(&mut self, index: usize, file: BorrowedFd<'_>, size: u64) -> Result<bool> {
        if size > 0 {
            ftruncate(file, size)?;
        }
        let mut start = 0;
        for run in self.tree.inode(index).extents().chunk_by(|left, right| left.chunk.pack == right.chunk.pack) {
            self.plan.tasks.entry(run[0].chunk.pack).or_default().push(Task::Fill(index, start..start + run.len()));
            start += run.len();
        }
        self.plan.unfinished.push(index);
        Ok(true)
    }
}

/// The agent would bind it again, and that change to its folder would cost a save after every wake.
fn is_agent_socket(folder: BorrowedFd<'_>, name: &[u8]) -> bool {
    name.starts_with(b".sandyard-") && Stat::at(folder, name).is_ok_and(|stat| stat.kind == FileType::Socket)
}

fn make_room(name: &[u8], is_taken: bool, place: RestoreContext<'_>) -> rustix::io::Result<()> {
    match (place.is_writable, is_taken) {
        (false, _) => Err(Errno::ACCESS),
        (true, true) => write::remove(place.folder, name, None),
        (true, false) => Ok(()),
    }
}
