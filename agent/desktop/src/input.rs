//! Acting on the desktop. There is one mouse and one keyboard, so callers take turns.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use xkeysym::Keysym;

use crate::Desktop;
use crate::accessibility::NodeAction;
use crate::applications::PageWait;
use crate::error::{Error, Result};
use crate::x11::Client;
use crate::x11::keyboard::{BorrowedKeys, Keyboard};
use crate::x11::pointer::{Button, ClickGrouping, LastPress, Point};
use crate::x11::windows::WindowChange;

/// How long a caller waits for the input of others to end.
const INPUT_LOCK_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_TYPED_CHARACTERS: usize = 10_000;
/// The time allowed for each typed character on top of its pause, since applications are waited for.
const KEYSTROKE_ALLOWANCE: Duration = Duration::from_millis(20);
const MAX_CLICKS: u32 = 3;
const MAX_SCROLL_NOTCHES: i32 = 100;

#[derive(Default)]
pub struct Devices {
    turn: Arc<tokio::sync::Mutex<()>>,
    /// Held for the whole of a paste too.
    pub(crate) borrowed: Arc<Mutex<BorrowedKeys>>,
    last_press: Arc<Mutex<LastPress>>,
}

#[derive(Clone, Copy, Debug)]
pub enum Target {
    At { x: f64, y: f64 },
    FromPointer { right: f64, down: f64 },
}

#[derive(Debug)]
pub enum Step {
    Move(Target),
    Click {
        at: Option<Target>,
        button: Button,
        times: u32,
    },
    ButtonDown(Button),
    ButtonUp(Button),
    Drag {
        from: Option<Target>,
        to: Target,
    },
    Scroll {
        right: i32,
        up: i32,
    },
    /// A terminal is typed into even if `paste` is set.
    Type {
        text: String,
        paste: bool,
        pause: Duration,
    },
    Tap(Vec<Keysym>),
    KeyDown(Vec<Keysym>),
    KeyUp(Vec<Keysym>),
    Wait(Duration),
    SetClipboard(String),
    Window {
        id: String,
        change: WindowChange,
    },
    Node {
        id: String,
        action: NodeAction,
    },
}

impl Step {
    /// Whether a page that has not been drawn yet would miss it.
    fn needs_drawn_page(&self) -> bool {
        use Step::{ButtonDown, Click, Drag, KeyDown, Scroll, Tap};
        matches!(self, Click { .. } | ButtonDown(_) | Drag { .. } | Scroll { .. } | Tap(_) | KeyDown(_))
    }
}

/// The first step that failed. Those before it were done.
pub struct Stopped {
    pub index: usize,
    pub error: Error,
}

/// What a row of steps has pressed and not yet released.
#[derive(Clone, Default)]
struct Pressed {
    buttons: Vec<Button>,
    keys: Vec<Keysym>,
}

impl Pressed {
    fn after(&self, step: &Step) -> Self {
        let mut next = self.clone();
        match step {
            Step::ButtonDown(button) => next.buttons.push(*button),
            Step::ButtonUp(button) => next.buttons.retain(|held| held != button),
            Step::KeyDown(keys) => next.keys.extend(keys),
            Step::KeyUp(keys) => next.keys.retain(|held| !keys.contains(held)),
            _ => {}
        }
        next
    }

    fn releases(self) -> Vec<Step> {
        let keys = self.keys.into_iter().rev().map(|key| Step::KeyUp(vec![key]));
        self.buttons.into_iter().map(Step::ButtonUp).chain(keys).collect()
    }
}

impl Desktop {
    pub(crate) async fn perform(self: &Arc<Self>, step: Step) -> Result<()> {
        if let Step::Wait(duration) = step {
            tokio::time::sleep(duration).await;
            return Ok(());
        }
        self.perform_all(vec![step], false).await?.map_or(Ok(()), |stopped| Err(stopped.error))
    }

    /// Does the steps with no other input between them. Once begun they go on if the caller disconnects, so that
    /// no key or button is left down. If one fails, or they are `cut_short` by a step that could not be made, what they
    /// hold down is released.
    pub(crate) async fn perform_all(self: &Arc<Self>, steps: Vec<Step>, cut_short: bool) -> Result<Option<Stopped>> {
        self.session.ensure().await?;
        let turn =
            tokio::time::timeout(INPUT_LOCK_TIMEOUT, self.devices.turn.clone().lock_owned()).await.map_err(|_| {
                Error::Unavailable(format!(
                    "other input has held the desktop for over {} s",
                    INPUT_LOCK_TIMEOUT.as_secs()
                ))
            })?;
        let (desktop, busy) = (self.clone(), self.context.busy());
        let performing = tokio::spawn(async move {
            let _held = (turn, busy);
            let (mut pressed, mut stopped) = (Pressed::default(), None);
            for (index, step) in steps.into_iter().enumerate() {
                let afterwards = pressed.after(&step);
                if let Err(error) = desktop.take_step(step).await {
                    stopped = Some(Stopped { index, error });
                    break;
                }
                pressed = afterwards;
            }
            if cut_short || stopped.is_some() {
                for release in pressed.releases() {
                    // The first failure is the one to report.
                    let _ = desktop.take_step(release).await;
                }
            }
            stopped
        });
        performing.await.map_err(|error| Error::Unavailable(error.to_string()))
    }

    async fn take_step(&self, step: Step) -> Result<()> {
        if step.needs_drawn_page() {
            self.wait_for_page(PageWait::FirstFrame).await;
        }
        let last = self.devices.last_press.clone();
        match step {
            Step::Move(to) => self.with_client(move |client| client.move_pointer(to.resolve(client)?)).await,
            Step::Click { at, button, times } => {
                Error::check_range("the number of clicks", times, 1..=MAX_CLICKS)?;
                self.with_client(move |client| {
                    move_to(client, at).and_then(|()| client.click(button, times, &mut last.lock()))
                })
                .await
            }
            Step::ButtonDown(button) => {
                self.with_client(move |client| client.button_down(button, ClickGrouping::Together, &mut last.lock()))
                    .await
            }
            Step::ButtonUp(button) => self.with_client(move |client| client.button_up(button)).await,
            Step::Drag { from, to } => self.drag(from, to).await,
            Step::Scroll { right, up } => {
                for notches in [right, up] {
                    Error::check_range("the wheel's notches", notches, -MAX_SCROLL_NOTCHES..=MAX_SCROLL_NOTCHES)?;
                }
                self.with_client(move |client| client.scroll(right, up)).await
            }
            Step::Type { text, paste, pause } => self.type_text(text, paste, pause).await,
            Step::Tap(keys) => self.tap(keys).await,
            Step::KeyDown(keys) => self.on_keyboard(move |board| board.down(&keys)).await,
            Step::KeyUp(keys) => self.on_keyboard(move |board| board.up(&keys)).await,
            Step::Wait(duration) => {
                tokio::time::sleep(duration).await;
                Ok(())
            }
            Step::SetClipboard(text) => self.with_client(move |client| client.set_clipboard(text)).await,
            Step::Window { id, change } => self.with_client(move |client| client.change_window(&id, change)).await,
            Step::Node { id, action } => self.act_on_node(&id, action).await,
        }
    }

    async fn drag(&self, from: Option<Target>, to: Target) -> Result<()> {
        let last = self.devices.last_press.clone();
        let pressed = self.with_client(move |client| {
            let to = to.resolve(client)?;
            move_to(client, from)?;
            client.button_down(Button::Left, ClickGrouping::Apart, &mut last.lock())?;
            client.wait_for_window_manager()?;
            Ok((client.pointer()?, to))
        });
        let (from, to) = pressed.await?;
        // A page must have begun the drag before it sees the target, and have accepted there before the drop. The
        // browser learns of each a little after the page, so each gets two moves.
        let travelled = async {
            for stop in [from.towards(to, 1, 3), from.towards(to, 2, 3), to, to] {
                self.with_client(move |client| client.travel(stop)).await?;
                self.sync_with_browser().await?;
            }
            Ok(())
        };
        travelled.await.and(self.with_client(|client| client.button_up(Button::Left)).await)?;
        // A page that hears of this drag's end only after the next press starts no drag from that press.
        self.sync_with_browser().await
    }

    /// If the browser has the focus, waits until its page has acted on the input so far and is ready for more.
    async fn sync_with_browser(&self) -> Result<()> {
        if self.with_client(|client| Ok(client.browser_has_focus()? && client.wait_for_active_window()?)).await? {
            self.wait_for_page(PageWait::Idle).await;
        }
        Ok(())
    }

    async fn on_keyboard(&self, act: impl FnOnce(&mut Keyboard) -> Result<()> + Send + 'static) -> Result<()> {
        let borrowed = self.devices.borrowed.clone();
        self.with_client(move |client| client.with_keyboard(&mut borrowed.lock(), act)).await
    }

    pub(crate) async fn tap(&self, keys: Vec<Keysym>) -> Result<()> {
        self.on_keyboard(move |board| board.tap(&keys)).await
    }

    pub(crate) async fn type_text(&self, text: String, paste: bool, pause: Duration) -> Result<()> {
        self.sync_with_browser().await?;
        let borrowed = self.devices.borrowed.clone();
        let length = text.chars().count();
        let pauses = (pause + KEYSTROKE_ALLOWANCE) * length.min(MAX_TYPED_CHARACTERS) as u32;
        let ((pasted, was_pasted), (handled, was_handled)) = (oneshot::channel(), oneshot::channel::<()>());
        let typing = self.with_client_for(pauses, move |client| {
            if paste && length > 0 && !client.terminal_has_focus()? {
                return client.paste(text, &mut borrowed.lock(), || {
                    let _ = pasted.send(());
                    let _ = was_handled.blocking_recv();
                });
            }
            Error::check_range("the number of characters typed key by key", length, 0..=MAX_TYPED_CHARACTERS)?;
            client.with_keyboard(&mut borrowed.lock(), |board| board.type_text(&text, pause))
        });
        // The browser passes the key on to its page, which reads the clipboard later still.
        let page = async {
            if was_pasted.await.is_ok() {
                let _ = self.sync_with_browser().await;
            }
            drop(handled);
        };
        tokio::join!(typing, page).0
    }
}

impl Target {
    fn resolve(self, client: &Client) -> Result<Point> {
        match self {
            Self::At { x, y } => client.point(x, y),
            Self::FromPointer { right, down } => client.point_from_pointer(right, down),
        }
    }

    /// A click moves the pointer only when it has both coordinates.
    pub fn if_given(x: Option<f64>, y: Option<f64>) -> Option<Self> {
        x.zip(y).map(|(x, y)| Self::At { x, y })
    }
}

fn move_to(client: &Client, target: Option<Target>) -> Result<()> {
    target.map_or(Ok(()), |target| client.move_pointer(target.resolve(client)?))
}
