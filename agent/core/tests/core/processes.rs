use std::sync::Arc;
use std::time::Duration;

use sandyard_core::Context;
use sandyard_core::process::{Event, Follower, Io, Options, Outcome, Process, Pty, Signal, Stream};
use tempfile::TempDir;

fn start(script: &str, options: impl FnOnce(&Context) -> Options) -> (Arc<Process>, Follower, Context, TempDir) {
    let folder = TempDir::new().unwrap();
    let context = Context::in_directory(folder.path()).unwrap();
    let (process, follower) = context.command("sh").args(["-c", script]).start(options(&context)).unwrap();
    (process, follower, context, folder)
}

fn with_stdin(_: &Context) -> Options {
    Options { io: Io::Pipes { stdin: true }, ..Default::default() }
}

/// Both streams up to the exit.
async fn until_exit(follower: &mut Follower) -> ([String; 2], Outcome) {
    let mut printed = [String::new(), String::new()];
    loop {
        match follower.next().await.unwrap() {
            Event::Output(stream, bytes) => printed[stream as usize] += str::from_utf8(&bytes).unwrap(),
            Event::Exited(outcome) => return (printed, outcome),
        }
    }
}

#[tokio::test]
async fn every_follower_gets_all_output_and_then_the_outcome() {
    let (process, mut first, context, _folder) = start("read go; seq 200000; echo oh >&2; exit 3", with_stdin);
    let mut second = context.process(process.pid()).unwrap().follow();
    drop(process.follow());
    process.write(&mut &b"\n"[..]).await.unwrap();
    let (first, second) = tokio::join!(until_exit(&mut first), until_exit(&mut second));
    let numbers: String = (1..=200_000).map(|number| format!("{number}\n")).collect();
    assert!(first == ([numbers, "oh\n".to_owned()], Outcome::Exited(3)));
    assert!(first == second);
    assert!(context.process(process.pid()).is_none());
    assert_eq!(process.follow().next().await, Some(Event::Exited(Outcome::Exited(3))));
    assert_eq!(process.write(&mut &b"late"[..]).await.unwrap_err().kind(), std::io::ErrorKind::BrokenPipe);
}

#[tokio::test]
async fn output_that_nobody_follows_holds_nothing_up() {
    let (process, follower, _context, _folder) = start("seq 500000", |_| Options::default());
    drop(follower);
    assert_eq!(process.exited().await, Outcome::Exited(0));
}

#[tokio::test]
async fn what_it_left_running_prints_after_the_exit_until_the_pipes_close() {
    let (_, mut follower, context, _folder) = start("mkfifo go; cat go & echo now", |_| Options::default());
    assert_eq!(until_exit(&mut follower).await.0[0], "now\n");
    tokio::fs::write(context.home().join("go"), "later").await.unwrap();
    assert_eq!(follower.next().await, Some(Event::Output(Stream::Stdout, "later".into())));
    assert_eq!(follower.next().await, None);
}

#[tokio::test]
async fn a_signal_and_a_timeout_are_told_apart() {
    let (process, ..) = start("exec sleep 600", |_| Options::default());
    assert!(process.signal(Signal::KILL));
    assert_eq!(process.exited().await, Outcome::Signalled(9));
    let brief = |_: &Context| Options { timeout: Some(Duration::from_millis(50)), ..Default::default() };
    let (_, mut follower, _context, _folder) = start("sleep 600 & sleep 600", brief);
    assert_eq!(follower.next().await, Some(Event::Exited(Outcome::TimedOut)));
    assert_eq!(follower.next().await, None);
}

#[tokio::test]
async fn a_kill_by_the_memory_guard_is_an_outcome_of_its_own() {
    let (process, _, context, _folder) = start("exec sleep 600", |_| Options::default());
    context.jobs().set_out_of_memory(process.pid());
    process.signal(Signal::KILL);
    assert_eq!(process.exited().await, Outcome::OutOfMemory);
}

#[tokio::test]
async fn a_terminal_has_a_size_and_controls_its_process() {
    let on_terminal = |context: &Context| Options {
        io: Io::Terminal(Pty::open(context.user(), 80, 24).unwrap()),
        ..Default::default()
    };
    let (process, mut follower, _context, _folder) = start("read line; stty size </dev/tty", on_terminal);
    process.terminal().unwrap().resize(100, 30);
    process.write(&mut &b"typed\n"[..]).await.unwrap();
    assert_eq!(
        until_exit(&mut follower).await,
        (["typed\r\n30 100\r\n".to_owned(), String::new()], Outcome::Exited(0))
    );
    assert_eq!(follower.next().await, None);
}
