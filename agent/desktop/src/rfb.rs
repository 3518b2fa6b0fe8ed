//! Splits what a VNC viewer sends into RFB messages, to see its key and button presses coming. No byte is changed.

use tokio_util::bytes::BytesMut;
use xkeysym::Keysym;

const VERSION_BYTES: usize = 12;
/// A viewer that lists this encoding may mark a pointer event as having one more byte of buttons.
const EXTENDED_MOUSE_BUTTONS: i32 = -316;
const EXTENDED_MARK: u8 = 0x80;
/// Left, middle and right. The other buttons are the wheel.
const CLICKING_BUTTONS: u8 = 0b111;

const SET_PIXEL_FORMAT: u8 = 0;
const SET_ENCODINGS: u8 = 2;
const UPDATE_REQUEST: u8 = 3;
const KEY_EVENT: u8 = 4;
const POINTER_EVENT: u8 = 5;
const CUT_TEXT: u8 = 6;
const CONTINUOUS_UPDATES: u8 = 150;
const FENCE: u8 = 248;
const SET_DESKTOP_SIZE: u8 = 251;
const QEMU: u8 = 255;
const QEMU_KEY_EVENT: u8 = 0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Press {
    Key(Keysym),
    Button,
}

#[derive(Default)]
pub struct Splitter {
    buffer: BytesMut,
    has_version: bool,
    /// How many of the next bytes are of no interest. A long message is passed on as it comes.
    passing: usize,
    extended_buttons: bool,
    buttons: u8,
}

impl Splitter {
    pub fn push(&mut self, bytes: &[u8]) {
        self.buffer.extend_from_slice(bytes);
    }

    /// The next bytes to pass on, and what they press. `None` until more have been pushed.
    pub fn pop(&mut self) -> Option<(BytesMut, Option<Press>)> {
        let mut press = None;
        if self.passing == 0 {
            (self.passing, press) = self.next_message()?;
        }
        let length = self.passing.min(self.buffer.len());
        self.passing -= length;
        (length > 0).then(|| (self.buffer.split_to(length), press))
    }

    /// The length of the message at the buffer's start, once enough of it is there.
    fn next_message(&mut self) -> Option<(usize, Option<Press>)> {
        let bytes = &self.buffer[..];
        if !self.has_version {
            // The choice of security and the wish to share follow, one byte each. Before 3.7 there is no choice.
            let has_choice = bytes.get(..VERSION_BYTES)? >= b"RFB 003.007".as_slice();
            self.has_version = true;
            return Some((VERSION_BYTES + 1 + usize::from(has_choice), None));
        }
        let key = |down: bool, symbol| down.then_some(Press::Key(Keysym::new(u32::from_be_bytes(symbol))));
        let length = match *bytes.first()? {
            KEY_EVENT => return Some((8, key(*bytes.get(1)? != 0, field(bytes, 4)?))),
            QEMU if *bytes.get(1)? == QEMU_KEY_EVENT => {
                return Some((12, key(field(bytes, 2)? != [0, 0], field(bytes, 4)?)));
            }
            POINTER_EVENT => {
                let buttons = *bytes.get(1)?;
                let pressed = buttons & !std::mem::replace(&mut self.buttons, buttons) & CLICKING_BUTTONS;
                let is_extended = self.extended_buttons && buttons & EXTENDED_MARK != 0;
                return Some((6 + usize::from(is_extended), (pressed != 0).then_some(Press::Button)));
            }
            SET_ENCODINGS => {
                let length = 4 + 4 * usize::from(u16::from_be_bytes(field(bytes, 2)?));
                let encodings = bytes.get(4..length)?.as_chunks().0;
                self.extended_buttons = encodings.contains(&EXTENDED_MOUSE_BUTTONS.to_be_bytes());
                length
            }
            SET_PIXEL_FORMAT => 20,
            UPDATE_REQUEST | CONTINUOUS_UPDATES => 10,
            // A negative length marks the extended format.
            CUT_TEXT => 8 + i32::from_be_bytes(field(bytes, 4)?).unsigned_abs() as usize,
            FENCE => 9 + usize::from(*bytes.get(8)?),
            SET_DESKTOP_SIZE => 8 + 16 * usize::from(*bytes.get(6)?),
            // The server decides what becomes of a viewer that sends anything else.
            _ => usize::MAX,
        };
        Some((length, None))
    }
}

fn field<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}
