//! Key names and desktop entries, as people write them, and what viewers send.

mod rfb;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use sandyard_desktop::{DesktopEntry, Error, keys};
use xkeysym::Keysym;

fn command_line(entry: &str) -> Option<Vec<String>> {
    DesktopEntry::parse(entry)?.command_line().ok()
}

#[test]
fn each_spelling_of_a_key_names_the_same_symbol() {
    for (names, symbol) in [
        (&["enter", "Return", "ENTER", "\n"][..], Keysym::Return),
        (&["pagedown", "Page_Down", "PageDown", "pgdn"], Keysym::Page_Down),
        (&["backspace", "BackSpace", "Backspace"], Keysym::BackSpace),
        (&["space", " "], Keysym::space),
        (&["f11", "F11"], Keysym::F11),
        (&["+", "plus"], Keysym::plus),
        (&["win", "super", "Meta", "Super_L"], Keysym::Super_L),
    ] {
        for name in names {
            assert_eq!(keys::combination(&[name]).unwrap(), [symbol], "{name:?}");
        }
    }
}

#[test]
fn a_combination_is_a_list_or_is_joined_by_plus() {
    let zoom = [Keysym::Control_L, Keysym::plus];
    assert_eq!(keys::combination(&["ctrl++"]).unwrap(), zoom);
    assert_eq!(keys::combination(&["ctrl", "+"]).unwrap(), zoom);
    assert_eq!(keys::combination(&["Ctrl + A"]).unwrap(), [Keysym::Control_L, Keysym::a]);
    assert!(matches!(keys::combination(&["ctrl+"]), Err(Error::UnknownKey(_))));
}

#[test]
fn an_entry_gives_its_command_without_field_codes() {
    let entry = "\u{feff}# Note\r\n[Desktop Entry]\r\nExec = \"/opt/my app\" --zoom=100%% \"\\\\$HOME\" %U\r\n\
                 [Desktop Action new]\r\nExec=other\r\n";
    assert_eq!(command_line(entry).unwrap(), ["/opt/my app", "--zoom=100%", "$HOME"]);
    let in_terminal = command_line("[Desktop Entry]\nExec=htop\nTerminal=true").unwrap();
    assert_eq!(in_terminal, ["x-terminal-emulator", "-e", "htop"]);
}

#[test]
fn an_entry_that_is_hidden_or_has_no_command_is_no_application() {
    for entry in ["", "Exec=a", "[Desktop Entry]\nName=A", "[Desktop Entry]\nExec=a\nHidden=true"] {
        assert!(DesktopEntry::parse(entry).is_none(), "{entry:?}");
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn every_printable_character_has_a_symbol_that_gives_it_back(text in r"\PC") {
        let character = text.chars().next().unwrap();
        prop_assert_eq!(keys::of_character(character).and_then(|symbol| symbol.key_char()), Some(character));
    }

    #[test]
    fn a_command_line_is_never_empty(exec in r#"[a-z%U\\" ]{0,12}"#) {
        let words = command_line(&format!("[Desktop Entry]\nExec={exec}"));
        prop_assert!(words.is_none_or(|words| !words.is_empty()));
    }
}
