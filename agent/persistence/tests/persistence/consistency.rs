//! A save shows one instant, whatever is being written.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};

use parking_lot::Mutex;
use sandyard_persistence::Processes;

use crate::pod::{Pod, noise};
use crate::store::MemoryStore;

/// Stands for processes: one that is in a step finishes it, and none begins while they are frozen.
#[derive(Clone, Default)]
struct Writers(Arc<Gate>);

#[derive(Default)]
struct Gate {
    is_frozen: AtomicBool,
    freezes: AtomicUsize,
    step: Mutex<()>,
}

struct Frozen(Arc<Gate>);

impl Drop for Frozen {
    fn drop(&mut self) {
        self.0.is_frozen.store(false, SeqCst);
    }
}

impl Writers {
    fn step(&self, work: impl FnOnce()) {
        loop {
            let turn = self.0.step.lock();
            if !self.0.is_frozen.load(SeqCst) {
                return work();
            }
            drop(turn);
            std::thread::yield_now();
        }
    }
}

impl Processes for Writers {
    fn freeze(&self) -> Box<dyn Send> {
        self.0.is_frozen.store(true, SeqCst);
        drop(self.0.step.lock());
        self.0.freezes.fetch_add(1, SeqCst);
        Box::new(Frozen(self.0.clone()))
    }

    fn mapped_files(&self) -> Vec<PathBuf> {
        Vec::new()
    }
}

#[test]
fn files_that_are_written_during_a_save_agree_with_each_other() {
    let (store, mut pod, writers) = (Arc::new(MemoryStore::default()), Pod::plain(), Writers::default());
    (0..100).for_each(|number| pod.write(&format!("m/{number}"), "between"));
    let [first, last] = ["0-first", "z-last"].map(|name| File::create(pod.path(name)).unwrap());
    let write = move |round: u8| {
        first.write_all_at(&vec![round; 600_000], 0).unwrap();
        last.write_all_at(&[round], 0).unwrap();
    };
    write(0);
    let ((running, ended), gate) = (mpsc::channel::<()>(), writers.clone());
    let writer = std::thread::spawn(move || {
        for round in (0..=255).cycle().take_while(|_| ended.try_recv() == Err(mpsc::TryRecvError::Empty)) {
            gate.step(|| write(round));
        }
    });

    let mut saves = 0;
    while writers.0.freezes.load(SeqCst) < 5 {
        saves += 1;
        assert!(saves < 500, "the writer was never seen");
        pod.save_among(&store, &writers).unwrap();
        let woken = pod.wake(&store);
        let round = fs::read(woken.path("z-last")).unwrap()[0];
        assert!(fs::read(woken.path("0-first")).unwrap() == vec![round; 600_000]);
    }
    drop(running);
    writer.join().unwrap();
}

#[test]
fn processes_are_not_stopped_when_nothing_is_being_written() {
    let (store, mut pod, writers) = (Arc::new(MemoryStore::default()), Pod::plain(), Writers::default());
    pod.write("new", "text");
    pod.image.next_tick();
    assert!(pod.save_among(&store, &writers).unwrap().taken_at.is_some());
    assert_eq!(writers.0.freezes.load(SeqCst), 0);
}

/// Writes much just as it is frozen, and keeps the store from answering until it is thawed.
struct Stalling {
    store: Arc<MemoryStore>,
    file: PathBuf,
    is_done: AtomicBool,
}

impl Processes for Stalling {
    fn freeze(&self) -> Box<dyn Send> {
        let ((frozen, thawed), (stalled, stalling)) = (mpsc::channel::<()>(), mpsc::channel());
        if !self.is_done.swap(true, SeqCst) {
            fs::write(&self.file, noise(1, 30 << 20)).unwrap();
            let store = self.store.clone();
            std::thread::spawn(move || {
                let _held = store.state();
                stalled.send(()).unwrap();
                let _ = thawed.recv();
            });
            stalling.recv().unwrap();
        }
        Box::new(frozen)
    }

    /// It is asked as each walk begins.
    fn mapped_files(&self) -> Vec<PathBuf> {
        if !self.is_done.load(SeqCst) {
            fs::write(&self.file, "a change under the first walk").unwrap();
        }
        Vec::new()
    }
}

#[test]
fn a_store_that_hangs_does_not_keep_processes_stopped() {
    let (store, mut pod) = (Arc::new(MemoryStore::default()), Pod::plain());
    let processes = Stalling { store: store.clone(), file: pod.path("large"), is_done: AtomicBool::new(false) };
    assert!(!pod.save_among(&store, &processes).unwrap().paused.is_zero());
    assert_eq!(pod.wake(&store).tree(), pod.tree());
}
