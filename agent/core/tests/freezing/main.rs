//! One test in a program of its own, since it acts on every child of that program.

use sandyard_core::Context;
use sandyard_core::process::{self, Event, Io, Options, Outcome, Pty, Signal};

#[tokio::test]
async fn a_shell_with_job_control_never_notices_a_freeze() {
    let folder = tempfile::TempDir::new().unwrap();
    let context = Context::in_directory(folder.path()).unwrap();
    let script =
        "sleep 600 & kill -STOP $!; sh -c 'echo started; while ! test -e end; do date >>log; done; exit 7'; exit";
    let options = Options { io: Io::Terminal(Pty::open(context.user(), 80, 24).unwrap()), ..Default::default() };
    let (shell, mut follower) = context.command("bash").args(["--norc", "-m", "-c", script]).start(options).unwrap();
    let mut printed = String::new();
    while !printed.contains("started") {
        let Some(Event::Output(_, bytes)) = follower.next().await else { panic!("it ended after {printed:?}") };
        printed += &String::from_utf8_lossy(&bytes);
    }
    drop(follower);
    let is_sleep = |it: &process::ProcessInfo| it.parent == shell.pid() && it.name != "sh";
    let is_sleep_stopped = || process::user_processes().iter().any(|it| is_sleep(it) && it.is_stopped());
    while !is_sleep_stopped() {
        tokio::task::yield_now().await;
    }

    for _ in 0..20 {
        let (first, second) = (context.freeze().await, context.freeze().await);
        drop(first);
        assert!(process::user_processes().iter().all(process::ProcessInfo::is_stopped));
        drop(second);
        context.thawed().await;
    }

    assert!(is_sleep_stopped(), "what was stopped before stays so");
    std::fs::write(context.home().join("end"), "").unwrap();
    assert_eq!(shell.exited().await, Outcome::Exited(7));
    shell.signal_tree(Signal::KILL);
}
