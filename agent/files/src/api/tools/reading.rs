//! What the tools that read a file share: pictures, and the part of a long text that fits in a result.

use std::fs::File;
use std::io::BufReader;

use image::ImageReader;
use sandyard_core::ToolOutput;
use sandyard_core::tools::shorten;

use crate::content::{self, MAX_READ_BYTES};
use crate::error::Operation;
use crate::service::Files;

pub struct Picture {
    bytes: Vec<u8>,
    media_type: &'static str,
    size: (u32, u32),
}

impl Picture {
    /// Goes by the file's content. `None` for any other file, and for one that cannot be read.
    pub async fn read(files: &Files, path: &str) -> Option<Self> {
        let reading = files.run(Operation::READ, path, |access, path| {
            let file = BufReader::new(content::open(path, File::options().read(true))?);
            let reader = ImageReader::new(file).with_guessed_format()?;
            let (Some(format), Ok(size)) = (reader.format(), reader.into_dimensions()) else { return Ok(None) };
            let bytes = content::read_bytes(access, path, MAX_READ_BYTES)?;
            Ok(Some(Self { bytes, media_type: format.to_mime_type(), size }))
        });
        reading.await.ok().flatten()
    }

    pub fn description(&self) -> String {
        format!("An image of {}x{} pixels ({})", self.size.0, self.size.1, self.media_type)
    }

    pub fn after(&self, output: ToolOutput) -> ToolOutput {
        output.and_image(&self.bytes, self.media_type).scaled()
    }
}

/// Keeps the first lines that fit in `room`, even as JSON, and says how to read on. `first` is the first line's number,
/// from 0. A first line that is too long by itself stays, for the server to cut and save.
pub fn keep_first_lines(text: &mut String, first: usize, room: usize) -> Option<String> {
    let (mut used, mut kept, mut end) = (0, 0, 0);
    for line in text.split_inclusive('\n') {
        used += shorten::escaped_chars(line);
        if used > room && kept > 0 {
            break;
        }
        (kept, end) = (kept + 1, end + line.len());
    }
    let (next, left) = (first + kept, text[end..].lines().count());
    text.truncate(end);
    (left > 0).then(|| {
        format!(
            "[The text was truncated, and {left} more lines follow. To read on, call sandbox_file_operations with \
             action=read and start_line={next}.]"
        )
    })
}
