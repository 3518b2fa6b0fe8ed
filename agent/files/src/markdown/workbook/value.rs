//! The text that Excel shows for a cell's value.

use std::borrow::Cow;

use calamine::{DataRef, ExcelDateTime};
use ssfmt::{DateSystem, FormatOptions, NumberFormat};

/// The formats of a workbook, by the number of the style that has them.
pub struct Formats {
    /// `None` is General.
    styles: Vec<Option<NumberFormat>>,
    options: FormatOptions,
}

impl Formats {
    /// Takes the id and the code of each style's number format.
    pub fn new<'a>(styles: impl Iterator<Item = (u32, &'a str)>, counts_from_1904: bool) -> Self {
        let date_system = if counts_from_1904 { DateSystem::Date1904 } else { DateSystem::Date1900 };
        let options = FormatOptions { date_system, ..FormatOptions::default() };
        Self { styles: styles.map(|(id, code)| parse(id, code)).collect(), options }
    }

    pub fn show<'a>(&self, value: &'a DataRef<'_>, style: usize) -> Cow<'a, str> {
        let formatted = |number| self.styles.get(style)?.as_ref()?.try_format(number, &self.options).ok();
        let number = |number| formatted(number).unwrap_or_else(|| general(number)).into();
        match value {
            DataRef::Empty => "".into(),
            DataRef::SharedString(text) => (*text).into(),
            DataRef::String(text) | DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => text.into(),
            DataRef::Bool(value) => if *value { "TRUE" } else { "FALSE" }.into(),
            DataRef::Error(error) => error.to_string().into(),
            DataRef::Int(value) => number(*value as f64),
            DataRef::Float(value) => number(*value),
            DataRef::DateTime(moment) => formatted(moment.as_f64()).unwrap_or_else(|| self.iso(moment)).into(),
        }
    }

    fn iso(&self, moment: &ExcelDateTime) -> String {
        let days = moment.as_f64();
        let code = match () {
            () if moment.is_duration() => "[h]:mm:ss",
            () if days < 1.0 => "hh:mm:ss",
            () if days.fract() == 0.0 => "yyyy-mm-dd",
            () => "yyyy-mm-dd hh:mm:ss",
        };
        let text = ssfmt::format(days, code, &self.options).ok();
        text.filter(|text| !text.is_empty()).unwrap_or_else(|| general(days))
    }
}

/// Some date formats follow the country of whoever opens the file. Those become ISO 8601, which nobody misreads.
fn parse(id: u32, code: &str) -> Option<NumberFormat> {
    let upper = code.to_uppercase();
    let code = match id {
        14 => "yyyy-mm-dd",
        22 => "yyyy-mm-dd hh:mm",
        _ if upper.starts_with("[$-F800]") || upper.starts_with("[$-X-SYSDATE]") => "yyyy-mm-dd",
        _ if matches!(upper.as_str(), "" | "GENERAL" | "@") => return None,
        _ => code,
    };
    NumberFormat::parse(code).ok()
}

/// Every digit, however narrow the column, but without the noise of binary arithmetic: 0.1 + 0.2 is 0.3.
fn general(number: f64) -> String {
    let text = |number: f64| match number.abs() {
        0.0 => "0".to_owned(),
        1e-9..1e21 => number.to_string(),
        _ => format!("{number:E}"),
    };
    let exact = text(number);
    if exact.len() <= 15 {
        return exact;
    }
    let rounded = text(format!("{number:.14e}").parse().unwrap_or(number));
    if rounded.len() + 4 < exact.len() { rounded } else { exact }
}
