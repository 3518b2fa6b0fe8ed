//! Acting on the desktop. There is one mouse and one keyboard, so callers take turns.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use xkeysym::Keysym;

use crate::Desktop;
use crate::accessibility::NodeAction;
use crate::error::{Error, Result};
use crate::x11::Client;
use crate::x11::keyboard::{BorrowedKeys, Keyboard};
use crate::x11::pointer::{Button, Point};
use crate::x11::windows::WindowChange;

/// How long a caller waits for the input of others to end.
const TURN_LIMIT: Duration = Duration::from_secs(60);
const MAX_TYPED_CHARACTERS: usize = 10_000;
/// The time allowed for each typed character on top of its pause, since applications are waited for.
const KEYSTROKE_ALLOWANCE: Duration = Duration::from_millis(20);
const MAX_CLICKS: u32 = 3;
const MAX_SCROLL_NOTCHES: i32 = 100;

#[derive(Default)]
pub struct Devices {
    turn: Arc<tokio::sync::Mutex<()>>,
    borrowed: Arc<Mutex<BorrowedKeys>>,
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

/// The first step that failed; those before it were done.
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
        let turn = tokio::time::timeout(TURN_LIMIT, self.devices.turn.clone().lock_owned()).await.map_err(|_| {
            Error::Unavailable(format!("other input has held the desktop for over {} s", TURN_LIMIT.as_secs()))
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
        match step {
            Step::Move(to) => self.ask(move |client| client.move_pointer(to.resolve(client)?)).await,
            Step::Click { at, button, times } => {
                Error::check_range("the number of clicks", times, 1..=MAX_CLICKS)?;
                self.ask(move |client| move_to(client, at).and_then(|()| client.click(button, times))).await
            }
            Step::ButtonDown(button) => self.ask(move |client| client.button_down(button)).await,
            Step::ButtonUp(button) => self.ask(move |client| client.button_up(button)).await,
            Step::Drag { from, to } => {
                self.ask(move |client| {
                    let to = to.resolve(client)?;
                    move_to(client, from)?;
                    client.drag(to)
                })
                .await
            }
            Step::Scroll { right, up } => {
                for notches in [right, up] {
                    Error::check_range("the wheel's notches", notches, -MAX_SCROLL_NOTCHES..=MAX_SCROLL_NOTCHES)?;
                }
                self.ask(move |client| client.scroll(right, up)).await
            }
            Step::Type { text, paste, pause } => self.type_text(text, paste, pause).await,
            Step::Tap(keys) => self.tap(keys).await,
            Step::KeyDown(keys) => self.on_keyboard(move |board| board.down(&keys)).await,
            Step::KeyUp(keys) => self.on_keyboard(move |board| board.up(&keys)).await,
            Step::Wait(duration) => {
                tokio::time::sleep(duration).await;
                Ok(())
            }
            Step::SetClipboard(text) => self.ask(move |client| client.set_clipboard(text).map(drop)).await,
            Step::Window { id, change } => self.ask(move |client| client.change_window(&id, change)).await,
            Step::Node { id, action } => self.act_on_node(&id, action).await,
        }
    }

    async fn on_keyboard(&self, act: impl FnOnce(&mut Keyboard) -> Result<()> + Send + 'static) -> Result<()> {
        let borrowed = self.devices.borrowed.clone();
        self.ask(move |client| client.with_keyboard(&mut borrowed.lock(), act)).await
    }

    pub(crate) async fn tap(&self, keys: Vec<Keysym>) -> Result<()> {
        self.on_keyboard(move |board| board.tap(&keys)).await
    }

    pub(crate) async fn type_text(&self, text: String, paste: bool, pause: Duration) -> Result<()> {
        let borrowed = self.devices.borrowed.clone();
        let length = text.chars().count();
        let pauses = (pause + KEYSTROKE_ALLOWANCE) * length.min(MAX_TYPED_CHARACTERS) as u32;
        self.ask_slowly(pauses, move |client| {
            if paste && length > 0 && !client.terminal_has_focus()? {
                return client.paste(text, &mut borrowed.lock());
            }
            Error::check_range("the number of characters typed key by key", length, 0..=MAX_TYPED_CHARACTERS)?;
            client.with_keyboard(&mut borrowed.lock(), |board| board.type_text(&text, pause))
        })
        .await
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
