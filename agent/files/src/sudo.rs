//! Reads and writes through the program `sudo`, for an agent that cannot become root by itself. That is so when one
//! of our images runs outside Kubernetes, where it starts as its own user.

use std::path::Path;

use rustix::io::Errno;
use sandyard_core::process::{Event, Io, Options, Outcome, Signal, Stream};

use crate::access::Access;
use crate::error::{Error, Result};

const READ: &str = r#"if test -f "$1"; then exec cat "$1"; fi
if test -d "$1"; then echo "Is a directory"; elif test -e "$1"; then echo "it is not a regular file"
else echo "No such file or directory"; fi >&2
exit 1"#;
/// Defines `grow`, which appends its input to the file, or else leaves the file as it was.
const GROW: &str = r#"export LC_ALL=C; file=$1 old= made=${1%/*} found=${1%/*}
while test -n "$found" && ! test -e "$found"; do found=${found%/*}; done
unmake() { while test "$made" != "$found"; do rmdir "$made" 2>/dev/null; made=${made%/*}; done; }
mkdir -p "$made/" || { unmake; exit 1; }
if test -e "$file"; then old=$(stat -Lc %s "$file") || exit; fi
grow() {
    cat >>"$file" && return
    if test -n "$old"; then truncate -s "$old" "$file"; else rm -f "$(readlink -f "$file")"; fi
    unmake
    return 1
}"#;
/// In the order of `content::overwrite`: what needs new space comes first, the holes of a sparse file included.
const OVERWRITE: &str = r#"test "${old:-0}" -gt 0 || { grow; exit; }
new=$(mktemp) || exit
trap 'rm -f "$new"' EXIT
cat >"$new" && size=$(stat -c %s "$new") || exit
shared=$((size < old ? size : old))
fallocate -n -l "$shared" "$file" 2>&1 | grep 'No space left' >&2 && exit 1
tail -c "+$((shared + 1))" "$new" | grow || exit
head -c "$shared" "$new" 1<>"$file" || exit
test "$size" -ge "$old" || truncate -s "$size" "$file""#;

/// Reads at most `limit` bytes.
pub fn read(access: &Access, path: &Path, limit: usize) -> Result<Vec<u8>> {
    run(access, READ, path, &[], limit)
}

pub fn write(access: &Access, path: &Path, bytes: &[u8], append: bool) -> Result<()> {
    let script = [GROW, if append { "grow" } else { OVERWRITE }].join("\n");
    run(access, &script, path, bytes, usize::MAX).map(drop)
}

/// Gives what the script printed, which may be `limit` bytes at most.
fn run(access: &Access, script: &str, path: &Path, mut input: &[u8], limit: usize) -> Result<Vec<u8>> {
    if access.context.which("sudo").is_none() {
        return Err(Error::Sudo("permission is denied, and this image has no sudo on its PATH".into()));
    }
    let mut command = access.context.command("sudo");
    command.args(["-n", "sh", "-c", script, "sh"]).arg(path);
    let started = command.start(Options { io: Io::Pipes { stdin: true }, ..Options::default() });
    let (process, mut events) = started.map_err(|error| Error::Sudo(error.to_string()))?;
    let feeding = async {
        let written = process.write(&mut input).await;
        process.close_stdin().await;
        written
    };
    let collecting = async {
        let (mut output, mut complaint) = (Vec::new(), Vec::new());
        while let Some(event) = events.next().await {
            match event {
                Event::Output(Stream::Stdout, bytes) if output.len() + bytes.len() > limit => {
                    process.signal_tree(Signal::TERM);
                    return Err(Error::TextTooLarge(limit));
                }
                Event::Output(Stream::Stdout, bytes) => output.extend_from_slice(&bytes),
                Event::Output(Stream::Stderr, bytes) => complaint.extend_from_slice(&bytes),
                Event::Exited(Outcome::Exited(0)) => return Ok(output),
                Event::Exited(_) => break,
            }
        }
        Err(explain(&String::from_utf8_lossy(&complaint)))
    };
    let (written, output) = tokio::runtime::Handle::current().block_on(futures::future::join(feeding, collecting));
    let output = output?;
    written?;
    Ok(output)
}

fn explain(complaint: &str) -> Error {
    match complaint.trim() {
        text if text.contains("No space left on device") => Errno::NOSPC.into(),
        text if text.lines().last() == Some("No such file or directory") => Errno::NOENT.into(),
        text if text.ends_with("Is a directory") => Errno::ISDIR.into(),
        text => Error::Sudo(text.replace('\n', " ")),
    }
}
