//! Random file operations, saves, faults and restores must end in equal trees.

use std::ffi::OsStr;
use std::fs::{self, File, FileTimes, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};
use rustix::fs::{CWD, FileType, Mode, XattrFlags};
use sandyard_persistence::Tracker;
use sandyard_protocol::store::Code;

use crate::pod::{Disk, Pod, latest, noise};
use crate::store::MemoryStore;

/// Few, and mostly those of the image, so that operations meet.
const NAMES: &[&[u8]] = &[b"a", b"a", b"a", b"b", b"b", b"c", b"\xff\n -.wh.x"];
const MODES: &[u32] = &[0, 0o200, 0o444, 0o500, 0o644, 0o755, 0o1777, 0o2775, 0o4755];
const SIZES: &[usize] = &[0, 1, 100, 5000, 300_000];

#[derive(Clone, Debug)]
enum Step {
    Change(PathBuf, Change),
    Save,
    /// The store fails after this many calls, or with `None` loses its answer to the commit.
    FailedSave(Option<usize>),
    Wake,
    /// The restore is first cut short after this many calls.
    BrokenWake(usize),
    RestartAgent,
}

#[derive(Clone, Debug)]
enum Change {
    Write {
        offset: u64,
        length: usize,
        seed: u64,
        keeps_time: bool,
    },
    Truncate(u64),
    MakeFolder,
    Remove,
    /// Makes a folder of the image opaque.
    Empty,
    Rename(PathBuf),
    Link(PathBuf),
    Symlink,
    Fifo,
    Chmod(u32),
    Chown(u32),
    SetXattr(Option<u8>),
}

fn path() -> impl Strategy<Value = PathBuf> {
    prop::collection::vec(select(NAMES), 1..=3).prop_map(|names| names.into_iter().map(OsStr::from_bytes).collect())
}

fn step() -> impl Strategy<Value = Step> {
    let write = (select(&[0, 0, 3, 1 << 20][..]), select(SIZES), 0..4u64, any::<bool>());
    let change = prop_oneof![
        4 => write.prop_map(|(offset, length, seed, keeps_time)| Change::Write { offset, length, seed, keeps_time }),
        1 => select(&[0, 50, 2 << 20][..]).prop_map(Change::Truncate),
        2 => select(vec![Change::MakeFolder, Change::MakeFolder, Change::Symlink, Change::Fifo]),
        1 => select(vec![Change::Remove, Change::Empty]),
        3 => path().prop_map(Change::Rename),
        3 => path().prop_map(Change::Link),
        1 => select(MODES).prop_map(Change::Chmod),
        1 => (0..3u32).prop_map(Change::Chown),
        1 => any::<Option<u8>>().prop_map(Change::SetXattr),
    ];
    prop_oneof![
        40 => (path(), change).prop_map(|(path, change)| Step::Change(path, change)),
        5 => Just(Step::Save),
        2 => prop::option::of(0..3usize).prop_map(Step::FailedSave),
        1 => Just(Step::Wake),
        1 => (2..4usize).prop_map(Step::BrokenWake),
        1 => Just(Step::RestartAgent),
    ]
}

/// Most fail, as the path is missing or of another kind. Links lead only to their own folder's `a`.
fn apply(root: &Path, path: &Path, change: &Change) -> io::Result<()> {
    let path = root.join(path);
    let open = || match path.symlink_metadata() {
        Ok(present) if !present.is_file() => Err(io::ErrorKind::InvalidInput.into()),
        _ => File::options().write(true).create(true).truncate(false).open(&path),
    };
    match change {
        Change::Write { offset, length, seed, keeps_time } => {
            let file = open()?;
            file.write_all_at(&noise(*seed, *length), *offset)?;
            let long_ago = FileTimes::new().set_modified(SystemTime::UNIX_EPOCH - Duration::new(5, 7));
            if *keeps_time { file.set_times(long_ago) } else { Ok(()) }
        }
        Change::Truncate(size) => open()?.set_len(*size),
        Change::MakeFolder => fs::create_dir_all(path),
        Change::Remove => fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path)),
        Change::Empty => fs::remove_dir_all(&path).and_then(|()| fs::create_dir(&path)),
        Change::Rename(to) => fs::rename(path, root.join(to)),
        Change::Link(to) => fs::hard_link(path, root.join(to)),
        Change::Symlink => symlink("a", path),
        Change::Fifo => Ok(rustix::fs::mknodat(CWD, path, FileType::Fifo, Mode::RUSR, 0)?),
        Change::Chmod(mode) => fs::set_permissions(path, Permissions::from_mode(*mode)),
        Change::Chown(id) => lchown(path, Some(*id), Some(id + 1)),
        Change::SetXattr(Some(byte)) => Ok(rustix::fs::lsetxattr(path, "user.x", &[*byte], XattrFlags::empty())?),
        Change::SetXattr(None) => Ok(rustix::fs::lremovexattr(path, "user.x")?),
    }
}

fn run(disk: Disk, uid: u32, steps: &[Step]) {
    let (store, mut pod) = (Arc::new(MemoryStore::default()), Pod::new(disk, uid));
    pod.save(&store).unwrap();
    for step in steps.iter().chain([&Step::Wake]) {
        match step {
            Step::Change(path, change) => drop(pod.as_user(|| apply(&pod.root, path, change))),
            Step::Save => drop(pod.save(&store).unwrap()),
            Step::FailedSave(calls) => {
                match calls {
                    Some(calls) => store.fail_after(*calls, Code::Unavailable),
                    None => store.state().loses_answer = true,
                }
                let _ = pod.save(&store);
                store.recover();
            }
            Step::Wake | Step::BrokenWake(_) => {
                let (expected, mut next) = (pod.tree(), Pod::new(disk, uid));
                assert_eq!(pod.save(&store).unwrap().unreadable, None);
                assert_eq!(pod.tree(), expected, "a save changes nothing");
                if let Step::BrokenWake(calls) = step {
                    store.fail_after(*calls, Code::Unavailable);
                    let _ = next.restore(&store);
                    store.recover();
                }
                assert_eq!(next.restore(&store).unwrap(), Vec::<PathBuf>::new());
                assert_eq!(next.tree(), expected);
                pod = next;
            }
            Step::RestartAgent => {
                let mut tracker = Tracker::new(pod.image.clone());
                pod.as_user(|| tracker.resume(latest(&store).unwrap(), &pod.mounts)).unwrap();
                pod.tracker = tracker;
            }
        }
    }
}

proptest! {
    #![proptest_config(Config {
        cases: 20,
        max_shrink_time: 10_000,
        rng_seed: RngSeed::Fixed(17),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn trees_are_equal_with_a_full_walk(uid in select(&[0, 1000][..]), steps in prop::collection::vec(step(), 20..90)) {
        run(Disk::Plain, uid, &steps);
    }

    #[test]
    fn trees_are_equal_on_an_overlay(
        disk in select(&[Disk::Overlay, Disk::RedirectingOverlay][..]),
        uid in select(&[0, 1000][..]),
        steps in prop::collection::vec(step(), 5..90),
    ) {
        run(disk, uid, &steps);
    }
}
