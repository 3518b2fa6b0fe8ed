//! What a release has stored stays readable, and what no writer of ours would store is refused.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sandyard_persistence::Store;
use sandyard_protocol::store::{Commit, ObjectId};
use sandyard_snapshot::{
    Chunk, Content, Entry, Extent, Hash, Inode, Manifest, Metadata, Origin, Pack, Time, index, pack,
};

use crate::pod::{Pod, latest};
use crate::store::MemoryStore;

/// Never rewrite this folder. A new version of the format gets another beside it.
const VERSION_1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/persistence/version-1");

fn put(store: &MemoryStore, bytes: Vec<u8>) -> ObjectId {
    let id = ObjectId(Hash::of(&bytes).0);
    store.put(id, bytes.into()).unwrap();
    id
}

#[test]
fn a_save_of_version_1_is_restored() {
    let (store, mut pod) = (MemoryStore::default(), Pod::plain());
    let read = |name: &str| fs::read(Path::new(VERSION_1).join(name)).unwrap();
    let objects = ["content.pack", "index.pack"].map(|name| put(&store, read(name))).to_vec();
    let manifest = put(&store, read("manifest.json"));
    store.commit(&Commit { manifest, objects, without_workspace: false }).unwrap();

    assert_eq!(pod.restore(&store).unwrap(), Vec::<PathBuf>::new());
    let tree: String = pod.tree().iter().map(|(path, text)| format!("{path:?} {text}\n")).collect();
    assert_eq!(tree, String::from_utf8(read("tree.txt")).unwrap());
    assert_eq!(pod.read("new/hard-link"), "Hello\n");
    let device = |path: &str| pod.path(path).metadata().unwrap().rdev();
    assert_eq!([device("new/null"), device("new/disk")], [rustix::fs::makedev(1, 3), rustix::fs::makedev(60, 99)]);
}

fn entry(depth: u16, name: &str, content: Content) -> Entry {
    let inode = Inode { metadata: Metadata::default(), link_group: 0, content };
    Entry { depth, name: name.as_bytes().into(), inode: Some(Arc::new(inode)) }
}

fn refusal(version: u32, entries: &[Entry]) -> Option<String> {
    let (store, mut content, mut stored) = (MemoryStore::default(), Vec::new(), Vec::new());
    index::encode(&[&[entry(0, "", Content::Folder)], entries].concat(), |bytes| {
        content.extend(bytes);
        Ok::<_, ()>(())
    })
    .unwrap();
    pack::compress(&content, &mut stored).unwrap();
    let (length, object) = (content.len() as u32, put(&store, stored));
    let manifest = Manifest {
        version,
        taken_at: Time::default(),
        settled_before: Time::default(),
        origin: Origin::default(),
        packs: [(0, Pack { hash: Hash(object.0), length })].into(),
        index: vec![Chunk { pack: 0, start: 0, length, hash: Hash::of(&content) }],
    };
    let manifest = put(&store, manifest.encode());
    store.commit(&Commit { manifest, objects: vec![object], without_workspace: false }).unwrap();
    latest(&store).err().map(|error| error.to_string())
}

#[test]
fn an_index_that_leads_out_of_its_tree_is_refused() {
    let link = || Content::Symlink(b"/elsewhere".as_slice().into());
    let file = |size, pack, length| {
        let chunk = Chunk { pack, start: 0, length, hash: Hash::of(b"") };
        Content::File { size, extents: [Extent { offset: 0, chunk }].into() }
    };
    let bad_name = "an entry has a name that no file can have";
    for (entries, cause) in [
        (vec![entry(1, "..", Content::Folder)], bad_name),
        (vec![entry(1, "../x", Content::Fifo)], bad_name),
        (vec![entry(1, "/x", Content::Fifo)], bad_name),
        (vec![entry(1, "", Content::Folder)], bad_name),
        (vec![entry(1, "x\0", Content::Fifo)], bad_name),
        (vec![entry(1, "x", link()), entry(2, "y", Content::Fifo)], "an entry is not in a folder"),
        (vec![entry(1, "x", link()), entry(1, "x", Content::Folder)], "names are out of order"),
        (vec![entry(0, "x", Content::Folder)], "an entry is not in a folder"),
        (vec![entry(2, "x", Content::Fifo)], "an entry is not in a folder"),
        (vec![entry(1, "x", file(1, 5, 1))], "a file's content is misplaced"),
        (vec![entry(1, "x", file(u32::MAX.into(), 0, u32::MAX))], "a file's content is misplaced"),
        (vec![entry(1, "x", file(1, 0, 2))], "a file has the wrong size"),
    ] {
        assert_eq!(refusal(1, &entries), Some(format!("the save is damaged: {cause}")), "{entries:?}");
    }
    assert_eq!(refusal(1, &[entry(1, "x", link()), entry(1, "y", file(1, 0, 1))]), None);
}

#[test]
fn a_later_version_is_refused_by_name() {
    assert_eq!(
        refusal(2, &[]).unwrap(),
        "the save has format version 2, and this agent reads version 1: upgrade Sandyard"
    );
}
