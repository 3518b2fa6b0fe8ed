//! Errors of connections, as text for users.

use std::error::Error;
use std::io::{self, ErrorKind};

/// An error with its causes, since HTTP libraries keep the useful part in the last one.
pub fn explain(error: &(dyn Error + 'static)) -> String {
    let describe = |cause: &(dyn Error + 'static)| match cause.downcast_ref::<io::Error>().map(io::Error::kind) {
        // rustls words this for programmers, with a link to its manual.
        Some(ErrorKind::UnexpectedEof) => "the connection was closed".to_owned(),
        _ => cause.to_string(),
    };
    std::iter::successors(Some(error), |error| (*error).source()).map(describe).collect::<Vec<_>>().join(": ")
}
