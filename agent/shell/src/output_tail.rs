//! The end of a command's output, which often says why it failed.

use sandyard_core::Context;

use crate::text::{Ring, decode};

const TAIL_BYTES: usize = 4096;
/// What the C library, sudo and the package managers say, in lower case.
const DENIALS: [&str; 9] = [
    "permission denied",
    "operation not permitted",
    "are you root",
    "must be root",
    "must be run as root",
    "superuser privilege",
    "no new privileges",
    "sudo: command not found",
    "sudo: not found",
];
/// How ssh says that a key or a password was refused.
const REMOTE_DENIALS: [&str; 2] = ["permission denied (", "permission denied, please"];

pub struct OutputTail(Ring);

impl Default for OutputTail {
    fn default() -> Self {
        Self(Ring::new(TAIL_BYTES))
    }
}

impl OutputTail {
    pub fn push(&mut self, bytes: &[u8]) {
        self.0.push(bytes);
    }

    /// Reports the output of a command that has ended. Says how to get root, if it may have failed for lack of that.
    pub fn conclude(&self, context: &Context, uid: u32, exit_code: i32) -> Option<&'static str> {
        let text = decode(self.0.read(0, TAIL_BYTES));
        context.report_command_output(&text);
        if exit_code == 0 || uid == 0 {
            return None;
        }
        let text = text.to_lowercase();
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| text.contains(phrase));
        context.permission_hint().filter(|_| says(&DENIALS) && !says(&REMOTE_DENIALS))
    }
}
