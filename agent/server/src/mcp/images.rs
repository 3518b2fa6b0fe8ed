//! Makes a result's images ones that models accept. A provider refuses the whole conversation over one that it does not.

use std::io::Cursor;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use image::codecs::jpeg::JpegEncoder;
use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, Limits, Rgb, RgbImage};
use sandyard_core::{ErrorCode, ToolOutput};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

const MAX_IMAGES: usize = 10;
/// Providers scale a larger picture down themselves.
const SCALED_SIDE: u32 = 1568;
/// They refuse one that is larger than this.
const MAX_SIDE: u32 = 8000;
/// For all the images of a result, before base64.
const MAX_BYTES: usize = 3_600_000;
/// The same in an event, which Python's clients refuse past 1 MiB.
const MAX_STREAMED_BYTES: usize = 640_000;
const MAX_DECODED_BYTES: u64 = 200 << 20;
const ACCEPTED: [ImageFormat; 3] = [ImageFormat::Png, ImageFormat::Jpeg, ImageFormat::WebP];
const JPEG_QUALITIES: [u8; 3] = [85, 60, 30];

/// A decoded image is large, so they take turns.
static DECODING: Semaphore = Semaphore::const_new(1);

pub async fn fit(output: ToolOutput, is_streaming: bool) -> ToolOutput {
    if !output.content.iter().any(is_image) {
        return output;
    }
    let (turn, max_bytes) = (DECODING.acquire().await, if is_streaming { MAX_STREAMED_BYTES } else { MAX_BYTES });
    let fitting = tokio::task::spawn_blocking(move || {
        let _turn = turn;
        fit_all(output, max_bytes)
    });
    fitting
        .await
        .unwrap_or_else(|error| ToolOutput::failed(ErrorCode::Internal, format!("cannot read the image: {error}")))
}

fn is_image(part: &Value) -> bool {
    part["type"] == "image"
}

fn fit_all(mut output: ToolOutput, max_bytes: usize) -> ToolOutput {
    let (mut count, mut notes) = (0, Vec::new());
    output.content.retain(|part| {
        count += usize::from(is_image(part));
        count <= MAX_IMAGES || !is_image(part)
    });
    if count > MAX_IMAGES {
        notes.push(format!("[Only the first {MAX_IMAGES} of {count} images are shown.]"));
    }
    let mut is_unreadable = false;
    for part in output.content.iter_mut().filter(|part| is_image(part)) {
        match fit_one(part, output.scales_images, max_bytes / count.min(MAX_IMAGES)) {
            Ok(note) => notes.extend(note),
            Err(error) => {
                *part = json!({"type": "text", "text": format!("The image cannot be shown: {error}")});
                is_unreadable = true;
            }
        }
    }
    let fails = is_unreadable && output.scales_images && count == 1 && !output.is_error;
    notes.into_iter().fold(output, ToolOutput::and_text).error_if(fails.then_some(ErrorCode::InvalidRequest))
}

/// Gives a note if the image's size has changed.
fn fit_one(part: &mut Value, is_scaled: bool, max_bytes: usize) -> anyhow::Result<Option<String>> {
    let mut data = part["data"].as_str().unwrap_or_default().to_owned();
    // Some kernels wrap their base64 in lines.
    data.retain(|character| !character.is_ascii_whitespace());
    let bytes = BASE64_STANDARD.decode(&data)?;
    let format = image::guess_format(&bytes)?;
    let mut decoder = ImageReader::with_format(Cursor::new(&bytes), format).into_decoder()?;
    let (width, height) = decoder.dimensions();
    let (orientation, side) = (decoder.orientation()?, if is_scaled { SCALED_SIDE } else { MAX_SIDE });
    let fits = width.max(height) <= side && bytes.len() <= max_bytes;
    let is_accepted = fits && ACCEPTED.contains(&format) && orientation == Orientation::NoTransforms;
    (part["data"], part["mimeType"]) = (data.into(), format.to_mime_type().into());
    // A screenshot is sound. A user's file may be damaged, which only decoding shows.
    if is_accepted && !is_scaled {
        return Ok(None);
    }
    anyhow::ensure!(
        decoder.total_bytes() <= MAX_DECODED_BYTES,
        "its {width}x{height} pixels are over the limit of {} MiB; make a smaller copy",
        MAX_DECODED_BYTES >> 20
    );
    decoder.set_limits(Limits::default())?;
    let mut image = DynamicImage::from_decoder(decoder)?;
    if is_accepted {
        return Ok(None);
    }
    if width.max(height) > side {
        image = image.thumbnail(side, side);
    }
    image.apply_orientation(orientation);
    let (bytes, format, size) = encode(image, format != ImageFormat::Jpeg, max_bytes)?;
    (part["data"], part["mimeType"]) = (BASE64_STANDARD.encode(bytes).into(), format.to_mime_type().into());
    let has_shrunk = size.0.max(size.1) < width.max(height);
    Ok(has_shrunk.then(|| format!("[The image has {width}x{height} pixels, and is shown at {}x{}.]", size.0, size.1)))
}

/// Gives up quality before size, since a screenshot's pixels are coordinates.
fn encode(
    mut image: DynamicImage,
    prefers_png: bool,
    max_bytes: usize,
) -> image::ImageResult<(Vec<u8>, ImageFormat, (u32, u32))> {
    let mut bytes = Vec::new();
    if prefers_png {
        image.write_to(Cursor::new(&mut bytes), ImageFormat::Png)?;
        if bytes.len() <= max_bytes {
            return Ok((bytes, ImageFormat::Png, (image.width(), image.height())));
        }
    }
    loop {
        let opaque = on_white(&image);
        for quality in JPEG_QUALITIES {
            bytes.clear();
            JpegEncoder::new_with_quality(&mut bytes, quality).encode_image(&opaque)?;
            if bytes.len() <= max_bytes {
                return Ok((bytes, ImageFormat::Jpeg, opaque.dimensions()));
            }
        }
        image = image.thumbnail(image.width().div_ceil(2), image.height().div_ceil(2));
    }
}

/// JPEG has no transparency, and black lines on a clear ground would vanish.
fn on_white(image: &DynamicImage) -> RgbImage {
    if !image.color().has_alpha() {
        return image.to_rgb8();
    }
    let clear = image.to_rgba8();
    RgbImage::from_fn(clear.width(), clear.height(), |x, y| {
        let [red, green, blue, alpha] = clear.get_pixel(x, y).0.map(u16::from);
        Rgb([red, green, blue].map(|value| (255 - (255 - value) * alpha / 255) as u8))
    })
}
