//! Key names, as PyAutoGUI, xdotool and the DOM spell them, and the X symbols that they stand for.

use std::ops::RangeInclusive;

use xkeysym::Keysym;

use crate::error::{Error, Result};

const MAX_COMBINATION_KEYS: usize = 16;
/// Where the symbols that have names lie: functions, scripts, and media keys.
const NAMED_SYMBOLS: [RangeInclusive<u32>; 3] = [0xfd00..=0xffff, 0x20..=0x20ff, 0x1008_ff00..=0x1008_ffff];

/// The symbols of keys that are held together, in the order of pressing.
///
/// Each name is one key, or several joined by `+`.
pub fn combination<S: AsRef<str>>(names: &[S]) -> Result<Vec<Keysym>> {
    let names: Vec<&str> = names.iter().flat_map(|name| split(name.as_ref())).collect();
    Error::check_range("the number of keys", names.len(), 1..=MAX_COMBINATION_KEYS)?;
    let several = names.len() > 1;
    names
        .into_iter()
        // People write Ctrl+A for what is printed on the key, and name Shift when they mean it.
        .map(|name| if several && name.len() == 1 { named(&name.to_ascii_lowercase()) } else { named(name) })
        .collect()
}

/// The symbol that types `character`, if there is one.
pub fn of_character(character: char) -> Option<Keysym> {
    match character {
        '\n' => Some(Keysym::Return),
        '\0'..='\x1f' | '\u{80}'..='\u{9f}' if !"\t\r\x08\x1b".contains(character) => None,
        _ => Some(Keysym::from_char(character)).filter(|&symbol| symbol != Keysym::NoSymbol),
    }
}

/// What a key for `symbol` gives without Shift and with it. Caps Lock works only on a key that has both cases.
pub(crate) fn cases(symbol: Keysym) -> [Keysym; 2] {
    let pair = symbol.key_char().and_then(|character| {
        let lower = character.to_lowercase().next()?;
        let upper = lower.to_uppercase().next()?;
        upper.to_lowercase().eq([lower]).then(|| [lower, upper].map(Keysym::from_char))
    });
    pair.filter(|pair| pair.contains(&symbol)).unwrap_or([symbol; 2])
}

fn split(name: &str) -> Vec<&str> {
    if name.len() == 1 {
        return vec![name];
    }
    let (joined, plus) = name.strip_suffix("++").map_or((name, None), |rest| (rest, Some("+")));
    joined.split('+').map(str::trim).chain(plus).collect()
}

fn named(name: &str) -> Result<Keysym> {
    let mut characters = name.chars();
    let symbol = match (characters.next(), characters.next()) {
        (Some(only), None) => of_character(only),
        _ => alias(&name.to_ascii_lowercase())
            .or_else(|| find_symbol(|known| known == name))
            .or_else(|| find_symbol(|known| known.eq_ignore_ascii_case(name))),
    };
    symbol.ok_or_else(|| Error::UnknownKey(name.to_owned()))
}

fn find_symbol(matches: impl Fn(&str) -> bool) -> Option<Keysym> {
    let mut symbols = NAMED_SYMBOLS.into_iter().flatten().map(Keysym::new);
    symbols.find(|symbol| symbol.name().is_some_and(|name| matches(&name.replacen("XK_", "", 1))))
}

/// The names that are not X's own.
fn alias(name: &str) -> Option<Keysym> {
    if let Some(digit @ 0..=9) = name.strip_prefix("num").and_then(|digit| digit.parse::<u32>().ok()) {
        // Real keypad digits would move the caret while Num Lock is off.
        return Some(Keysym::new(Keysym::_0.raw() + digit));
    }
    Some(match name {
        "ctrl" | "control" | "ctrlleft" => Keysym::Control_L,
        "ctrlright" => Keysym::Control_R,
        "shift" | "shiftleft" => Keysym::Shift_L,
        "shiftright" => Keysym::Shift_R,
        "alt" | "altleft" | "option" => Keysym::Alt_L,
        "altright" => Keysym::Alt_R,
        "super" | "win" | "winleft" | "windows" | "meta" | "cmd" | "command" => Keysym::Super_L,
        "winright" => Keysym::Super_R,
        "enter" => Keysym::Return,
        "esc" => Keysym::Escape,
        "space" | "spacebar" => Keysym::space,
        "del" => Keysym::Delete,
        "ins" => Keysym::Insert,
        "arrowup" => Keysym::Up,
        "arrowdown" => Keysym::Down,
        "arrowleft" => Keysym::Left,
        "arrowright" => Keysym::Right,
        "pageup" | "page_up" | "pgup" | "prior" => Keysym::Page_Up,
        "pagedown" | "page_down" | "pgdn" | "next" => Keysym::Page_Down,
        "capslock" => Keysym::Caps_Lock,
        "numlock" => Keysym::Num_Lock,
        "scrolllock" => Keysym::Scroll_Lock,
        "printscreen" | "prntscrn" | "prtsc" | "prtscr" => Keysym::Print,
        "apps" | "contextmenu" => Keysym::Menu,
        "add" => Keysym::KP_Add,
        "subtract" => Keysym::KP_Subtract,
        "multiply" => Keysym::KP_Multiply,
        "divide" => Keysym::KP_Divide,
        "decimal" => Keysym::period,
        "f11" => Keysym::F11,
        "f12" => Keysym::F12,
        "browserback" => Keysym::XF86_Back,
        "browserforward" => Keysym::XF86_Forward,
        "browserrefresh" => Keysym::XF86_Reload,
        "volumeup" => Keysym::XF86_AudioRaiseVolume,
        "volumedown" => Keysym::XF86_AudioLowerVolume,
        "volumemute" => Keysym::XF86_AudioMute,
        "playpause" => Keysym::XF86_AudioPlay,
        _ => return None,
    })
}
