//! A blocking client of the X server, and the waits that every operation on it shares.
//!
//! Each operation opens a connection of its own. That costs well under a millisecond, and in return no state goes
//! stale when the server restarts, no events pile up between calls, and a stuck call is ended by closing its socket.

pub mod capture;
pub mod clipboard;
pub mod keyboard;
pub mod keys;
pub mod pointer;
pub mod screen;
pub mod windows;

use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use x11rb::connection::Connection;
use x11rb::protocol::Event;
use x11rb::protocol::xproto::{
    Atom, AtomEnum, ClientMessageEvent, ConnectionExt, CreateWindowAux, EventMask, Window, WindowClass,
};
use x11rb::protocol::xtest::ConnectionExt as _;
use x11rb::rust_connection::{DefaultStream, RustConnection};
use x11rb::{COPY_DEPTH_FROM_PARENT, COPY_FROM_PARENT, CURRENT_TIME, NONE};

use crate::error::{Error, Result};

/// How long an operation may take, apart from the pauses that it was asked to make.
pub const CALL_TIMEOUT: Duration = Duration::from_secs(20);
/// How long the window manager or an application gets to work through the events that it was sent.
const SYNC_TIMEOUT: Duration = Duration::from_secs(5);
/// The most that is read of a window's property, in 32-bit words.
const MAX_PROPERTY_WORDS: u32 = 4096;

x11rb::atom_manager! {
    pub Atoms: AtomsCookie {
        AT_SPI_BUS,
        CLIPBOARD,
        INCR,
        SANDYARD_TRANSFER,
        TARGETS,
        TEXT,
        TEXT_PLAIN: b"text/plain",
        TEXT_PLAIN_UTF8: b"text/plain;charset=utf-8",
        UTF8_STRING,
        WM_CHANGE_STATE,
        WM_PROTOCOLS,
        WM_WINDOW_ROLE,
        _NET_ACTIVE_WINDOW,
        _NET_CLIENT_LIST,
        _NET_CLOSE_WINDOW,
        _NET_REQUEST_FRAME_EXTENTS,
        _NET_WM_NAME,
        _NET_WM_PID,
        _NET_WM_PING,
        _NET_WM_STATE,
        _NET_WM_STATE_FULLSCREEN,
        _NET_WM_STATE_HIDDEN,
        _NET_WM_STATE_MAXIMIZED_HORZ,
        _NET_WM_STATE_MAXIMIZED_VERT,
        _NET_WM_WINDOW_TYPE,
        _NET_WM_WINDOW_TYPE_DESKTOP,
        _NET_WM_WINDOW_TYPE_DOCK,
    }
}

pub struct Client {
    connection: RustConnection,
    socket: PathBuf,
    root: Window,
    atoms: OnceLock<Atoms>,
}

/// Runs `act` on a thread of its own, and returns once the server has carried it out.
///
/// Past `limit`, or when the caller stops waiting, the connection is closed, which ends `act`.
pub async fn with_connection<T: Send + 'static>(
    socket: PathBuf,
    limit: Duration,
    act: impl FnOnce(&Client) -> Result<T> + Send + 'static,
) -> Result<T> {
    struct ShutdownOnDrop(UnixStream);
    impl Drop for ShutdownOnDrop {
        fn drop(&mut self) {
            let _ = self.0.shutdown(Shutdown::Both);
        }
    }

    let stream = tokio::net::UnixStream::connect(&socket).await.map_err(Error::display)?;
    let stream = stream.into_std().map_err(Error::display)?;
    let _shutdown = ShutdownOnDrop(stream.try_clone().map_err(Error::display)?);
    let conversation = tokio::task::spawn_blocking(move || {
        let client = Client::over(stream, &socket)?;
        let outcome = act(&client)?;
        client.sync()?;
        Ok(outcome)
    });
    let ended =
        tokio::time::timeout(limit, conversation).await.map_err(|_| Error::TimedOut { who: "the display", limit })?;
    ended.map_err(Error::display)?
}

impl Client {
    /// Starts the X11 protocol on `stream`, which is connected to `socket`.
    fn over(stream: UnixStream, socket: &Path) -> Result<Self> {
        let (stream, _) = DefaultStream::from_unix_stream(stream).map_err(Error::io("set up the display's socket"))?;
        let connection = RustConnection::connect_to_stream(stream, 0)?;
        let root = connection.setup().roots[0].root;
        Ok(Self { connection, socket: socket.to_owned(), root, atoms: OnceLock::new() })
    }

    /// Asked for on first use, since input needs none.
    fn atoms(&self) -> Result<&Atoms> {
        if let Some(atoms) = self.atoms.get() {
            return Ok(atoms);
        }
        let atoms = Atoms::new(&self.connection)?.reply()?;
        Ok(self.atoms.get_or_init(|| atoms))
    }

    pub fn connect(socket: &Path) -> Result<Self> {
        Self::over(UnixStream::connect(socket).map_err(Error::display)?, socket)
    }

    /// Returns once the server has carried out everything sent so far.
    pub fn sync(&self) -> Result<()> {
        self.connection.get_input_focus()?.reply()?;
        Ok(())
    }

    /// Returns once the window manager has acted on everything that happened so far, or `false` if none answers.
    ///
    /// It handles events in order, so its answer to a harmless question shows that it is through with the others.
    pub fn wait_for_window_manager(&self) -> Result<bool> {
        let listeners = self.connection.get_window_attributes(self.root)?.reply()?.all_event_masks;
        if !listeners.contains(EventMask::SUBSTRUCTURE_REDIRECT) {
            return Ok(false);
        }
        let probe = self.hidden_window()?;
        self.ask_window_manager(probe, self.atoms()?._NET_REQUEST_FRAME_EXTENTS, [0; 5])?;
        let answer = self.wait_for(SYNC_TIMEOUT, |event| {
            matches!(event, Event::PropertyNotify(change) if change.window == probe).then_some(())
        })?;
        self.connection.destroy_window(probe)?;
        Ok(answer.is_some())
    }

    fn ask_window_manager(&self, window: Window, request: Atom, data: [u32; 5]) -> Result<()> {
        let mask = EventMask::SUBSTRUCTURE_REDIRECT | EventMask::SUBSTRUCTURE_NOTIFY;
        self.connection.send_event(false, self.root, mask, ClientMessageEvent::new(32, window, request, data))?;
        Ok(())
    }

    /// Makes a window that is never shown, and whose property changes this client hears of.
    fn hidden_window(&self) -> Result<Window> {
        let window = self.connection.generate_id()?;
        let listen = CreateWindowAux::new().event_mask(EventMask::PROPERTY_CHANGE);
        let (depth, class) = (COPY_DEPTH_FROM_PARENT, WindowClass::INPUT_OUTPUT);
        self.connection.create_window(depth, window, self.root, 0, 0, 1, 1, 0, class, COPY_FROM_PARENT, &listen)?;
        Ok(window)
    }

    /// Drops events until `pick` takes one, or `limit` has passed.
    fn wait_for<T>(&self, limit: Duration, mut pick: impl FnMut(Event) -> Option<T>) -> Result<Option<T>> {
        let deadline = Instant::now() + limit;
        self.connection.flush()?;
        loop {
            while let Some(event) = self.connection.poll_for_event()? {
                if let Some(picked) = pick(event) {
                    return Ok(Some(picked));
                }
            }
            let Some(left) = deadline.checked_duration_since(Instant::now()) else { return Ok(None) };
            let mut socket = [PollFd::new(self.connection.stream(), PollFlags::IN)];
            match poll(&mut socket, Timespec::try_from(left).ok().as_ref()) {
                Ok(_) | Err(rustix::io::Errno::INTR) => {}
                Err(error) => return Err(Error::display(error)),
            }
        }
    }

    /// Sends a key or button event as if a device had.
    fn fake_input(&self, kind: u8, key_or_button: u8) -> Result<()> {
        self.connection.xtest_fake_input(kind, key_or_button, CURRENT_TIME, NONE, 0, 0, 0)?;
        Ok(())
    }

    /// A property's bytes; empty if it is not set or the window has gone.
    fn property_bytes(&self, window: Window, name: impl Into<Atom>) -> Result<Vec<u8>> {
        let request = self.connection.get_property(false, window, name, AtomEnum::ANY, 0, MAX_PROPERTY_WORDS)?;
        Ok(request.reply_unchecked()?.map(|property| property.value).unwrap_or_default())
    }

    fn property_words(&self, window: Window, name: Atom) -> Result<Vec<u32>> {
        let bytes = self.property_bytes(window, name)?;
        Ok(bytes.as_chunks().0.iter().copied().map(u32::from_ne_bytes).collect())
    }
}

/// Decodes text that should be UTF-8, but that old programs give in Latin-1.
fn decode(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes).unwrap_or_else(|error| error.as_bytes().iter().copied().map(char::from).collect())
}
