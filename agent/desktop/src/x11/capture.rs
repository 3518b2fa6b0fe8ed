//! Screenshots: the screen's pixels, the pointer drawn over them, and their encoding.

use x11rb::protocol::xfixes::{ConnectionExt as _, GetCursorImageReply};
use x11rb::protocol::xproto::{self, ConnectionExt};

use super::Client;
use super::screen::Size;
use crate::error::{Error, Result};

/// The server runs at depth 24, where a pixel is blue, green, red and a byte of padding.
const SERVER_PIXEL_BYTES: usize = 4;
const RGB_BYTES: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ImageFormat {
    Png,
    Jpeg { quality: u8 },
}

impl ImageFormat {
    pub fn media_type(self) -> &'static str {
        match self {
            Self::Png => "image/png",
            Self::Jpeg { .. } => "image/jpeg",
        }
    }
}

pub struct Screenshot {
    pub bytes: Vec<u8>,
    pub size: Size,
    pub format: ImageFormat,
}

impl Client {
    pub fn screenshot(&self, format: ImageFormat) -> Result<Screenshot> {
        let x = &self.connection;
        x.xfixes_query_version(4, 0)?.reply()?;
        // Keeps the screen from being resized between the two questions.
        x.grab_server()?;
        let size = self.screen_size()?;
        let image =
            x.get_image(xproto::ImageFormat::Z_PIXMAP, self.root, 0, 0, size.width as u16, size.height as u16, !0)?;
        let pointer = x.xfixes_get_cursor_image()?;
        x.ungrab_server()?;

        let mut pixels = to_rgb(image.reply()?.data);
        // The server refuses while the pointer has no picture.
        if let Some(pointer) = pointer.reply_unchecked()? {
            draw_pointer(&mut pixels, size, &pointer);
        }
        let bytes = encode(&pixels, size, format).map_err(Error::io("encode the screenshot"))?;
        Ok(Screenshot { bytes, size, format })
    }
}

/// Converts in place, since a second copy of the screen would be the agent's largest allocation.
fn to_rgb(mut pixels: Vec<u8>) -> Vec<u8> {
    let count = pixels.len() / SERVER_PIXEL_BYTES;
    for index in 0..count {
        let pixel = &pixels[index * SERVER_PIXEL_BYTES..][..RGB_BYTES];
        let rgb = [pixel[2], pixel[1], pixel[0]];
        pixels[index * RGB_BYTES..][..RGB_BYTES].copy_from_slice(&rgb);
    }
    pixels.truncate(count * RGB_BYTES);
    pixels
}

fn draw_pointer(pixels: &mut [u8], screen: Size, pointer: &GetCursorImageReply) {
    let left = i32::from(pointer.x) - i32::from(pointer.xhot);
    let top = i32::from(pointer.y) - i32::from(pointer.yhot);
    let on_screen = |position: i32, extent: u32| u32::try_from(position).ok().filter(|&position| position < extent);
    for (y, row) in (top..).zip(pointer.cursor_image.chunks(usize::from(pointer.width.max(1)))) {
        for (x, argb) in (left..).zip(row) {
            let (Some(x), Some(y)) = (on_screen(x, screen.width), on_screen(y, screen.height)) else { continue };
            let [alpha, colour @ ..] = argb.to_be_bytes();
            let pixel = &mut pixels[(y * screen.width + x) as usize * RGB_BYTES..][..RGB_BYTES];
            // The pointer's colours are already multiplied by its alpha.
            for (under, over) in pixel.iter_mut().zip(colour) {
                *under = over.saturating_add((u16::from(*under) * u16::from(255 - alpha) / 255) as u8);
            }
        }
    }
}

fn encode(rgb: &[u8], size: Size, format: ImageFormat) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    match format {
        ImageFormat::Png => {
            let mut encoder = png::Encoder::new(&mut bytes, size.width, size.height);
            encoder.set_color(png::ColorType::Rgb);
            encoder.set_compression(png::Compression::Fast);
            let mut writer = encoder.write_header()?;
            writer.write_image_data(rgb)?;
            writer.finish()?;
        }
        ImageFormat::Jpeg { quality } => jpeg_encoder::Encoder::new(&mut bytes, quality.clamp(1, 100))
            .encode(rgb, size.width as u16, size.height as u16, jpeg_encoder::ColorType::Rgb)
            .map_err(std::io::Error::other)?,
    }
    Ok(bytes)
}
