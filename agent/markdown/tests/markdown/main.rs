//! Every cell of a table keeps its content and its place.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use sandyard_markdown::{Bullet, Error, Grid, Header, from_html};

fn convert(html: &str) -> String {
    from_html(html, Bullet::Dash).unwrap()
}

/// Reads a table as Markdown does, without the row of dashes.
fn cells(table: &str) -> Vec<Vec<String>> {
    let row = |line: &str| {
        let (mut cells, mut is_escaped) = (vec![String::new()], false);
        for character in line.chars() {
            match character {
                '|' if !is_escaped => cells.push(String::new()),
                _ => cells.last_mut().unwrap().push(character),
            }
            is_escaped = character == '\\' && !is_escaped;
        }
        cells[1..cells.len() - 1].iter().map(|cell| cell.trim().to_owned()).collect()
    };
    table.lines().enumerate().filter(|(number, _)| *number != 1).map(|(_, line)| row(line)).collect()
}

#[test]
fn html_tables_keep_their_cells_in_place() {
    let cases: &[(&str, &[&[&str]])] = &[
        ("<tr><th>Born<td>1950<tr><th>Died<td>2020", &[&["", ""], &["Born", "1950"], &["Died", "2020"]]),
        ("<tr><td><th>Q1<tr><th>Oslo<td>5", &[&["", "Q1"], &["Oslo", "5"]]),
        ("<tr><td>a<td>b<tr><td>c<td>d<td>e", &[&["a", "b", ""], &["c", "d", "e"]]),
        ("<thead><tr><th><th><tbody><tr><td>a<td>b", &[&["", ""], &["a", "b"]]),
        (
            "<tr><th>City<th>Part<th>N<tr><td rowspan=2>Oslo<td>nut<td>5<tr><td>bolt<td>9",
            &[&["City", "Part", "N"], &["Oslo", "nut", "5"], &["", "bolt", "9"]],
        ),
        (
            "<thead><tr><th rowspan=2>a<th colspan=' 2px'>b<tr><th>c<th>d<tbody><tr><td>1<td>2<td>3",
            &[&["a", "b", ""], &["", "c", "d"], &["1", "2", "3"]],
        ),
        (
            "<tfoot><tr><td>sum<td>3<tbody><tr><td rowspan=0>a<td>1<tr><td>2<thead><tr><th>k<th>v",
            &[&["k", "v"], &["a", "1"], &["", "2"], &["sum", "3"]],
        ),
        ("<tr><th>a|b<th><code>c|d</code><tr><td><p>e<p>f<td>g<br>h", &[&[r"a\|b", r"`c\|d`"], &["e<br>f", "g<br>h"]]),
        ("<tr><th><s>9 </s>8<th>10<sup>2</sup>", &[&["~~9~~ 8", "10<sup>2</sup>"]]),
        (
            "<tr><th>a<th>b<tr><td><table><tr><td>x|<td>y</table><td>z",
            &[&["a", "b"], &[r"<table><tr><td>x\|</td><td>y</td></tr></table>", "z"]],
        ),
    ];
    for (rows, expected) in cases {
        assert_eq!(cells(&convert(&format!("<table>{rows}</table>"))), *expected, "{rows}");
    }
}

#[test]
fn a_caption_comes_first_and_a_table_stands_apart() {
    let html = "before<table><caption>Stock</caption><tr><td>a<td>b</table>after";
    assert_eq!(convert(html), "before\n\nStock\n\n| a | b |\n| --- | --- |\n\nafter");
}

#[test]
fn a_table_that_arranges_a_page_is_read_cell_after_cell() {
    let html = "<table><tr><td>Menu<td><h2>Title</h2><table><tr><th>a<th>b</table></table>";
    assert_eq!(convert(html), "Menu\n\n## Title\n\n| a | b |\n| --- | --- |");
    assert_eq!(convert("<table role=presentation><tr><th>a<td>b</table>"), "a\n\nb");
}

#[test]
fn cells_that_are_far_apart_make_a_small_table() {
    let mut grid = Grid::default();
    grid.put_text(1_000_000, 16_000, "far");
    grid.put_text(7, 2, "near");
    let rows = cells(&grid.into_markdown(Header::FirstRow).unwrap());
    assert_eq!((rows.len(), &*rows[0][0], &*rows[4][4]), (5, "near", "far"));
}

#[test]
fn limits_are_refusals() {
    let wide = format!("<table><tr>{}</table>", "<th colspan=1000>a".repeat(17));
    assert!(matches!(from_html(&wide, Bullet::Dash), Err(Error::TooWide)));
    assert!(matches!(from_html(&"<span>".repeat(3000), Bullet::Dash), Err(Error::TooDeep)));
    assert!(convert(&("<table><tr><th>".repeat(500) + "deep")).contains("deep"));
    assert!(convert(&("<b>".repeat(2000) + "deep")).contains("deep"));
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn no_text_can_leave_its_cell(texts in prop::collection::vec(prop::collection::vec(r"[a|\\\r\n ]{0,6}", 3), 1..4)) {
        let mut grid = Grid::default();
        for (row, texts) in (0..).zip(&texts) {
            for (column, text) in (0..).zip(texts) {
                grid.put_text(row, column, &format!("{text}{row}{column}{text}"));
            }
        }
        let rows = cells(&grid.into_markdown(Header::FirstRow).unwrap());
        prop_assert_eq!(rows.len(), texts.len());
        for (row, cells) in rows.iter().enumerate() {
            let is_in_place = |(column, cell): (usize, &String)| cell.contains(&format!("{row}{column}"));
            prop_assert!(cells.len() == 3 && cells.iter().enumerate().all(is_in_place), "{cells:?}");
        }
    }
}
