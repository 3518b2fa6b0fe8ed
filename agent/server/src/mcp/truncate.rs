//! Truncates every result to fit a model's context, and says where the rest is.

use sandyard_core::tools::shorten;
use sandyard_core::{Call, Context, ErrorCode, ToolOutput};
use serde_json::{Value, json};

use super::images;
use super::result_files::ResultFiles;

const MAX_PARTS: usize = 50;
const STRUCTURED: &str = "structuredContent";

/// `is_streaming` says that the result will be sent as an event, not as a plain body.
pub async fn apply(context: &Context, call: &Call, output: ToolOutput, is_streaming: bool) -> ToolOutput {
    let is_unbounded = call.max_chars() == usize::MAX;
    let output = if is_unbounded && !output.scales_images { output } else { images::fit(output, is_streaming).await };
    let structured = output.other.get(STRUCTURED).map_or(0, shorten::json_chars);
    let parts = output.content.iter().map(size).sum::<usize>();
    // Structured content repeats the text, and a model is shown one or the other.
    if is_unbounded || parts.max(structured) <= call.max_chars() {
        return output;
    }
    let (files, call) = (ResultFiles::of(context), call.clone());
    let cutting = tokio::task::spawn_blocking(move || cut(&files, &call, output));
    cutting
        .await
        .unwrap_or_else(|error| ToolOutput::failed(ErrorCode::Internal, format!("cannot cut the result: {error}")))
}

/// Images have limits of their own.
fn size(part: &Value) -> usize {
    match part["text"].as_str() {
        Some(text) => text.chars().count(),
        None if part["type"] == "image" => 0,
        None => shorten::json_chars(part),
    }
}

fn cut(files: &ResultFiles, call: &Call, mut output: ToolOutput) -> ToolOutput {
    let place = match save(files, &output, call.room()) {
        Ok(place) => format!("{place}: search it, or read it in ranges"),
        Err(error) => format!("It could not be saved, because {error}: ask for less"),
    };
    output.content.truncate(MAX_PARTS);
    let mut structured = output.other.get_mut(STRUCTURED);
    let structured_size = structured.as_deref().map(shorten::json_chars);
    let share = shorten::fair_share(output.content.iter().map(size).chain(structured_size), call.room());
    for part in output.content.iter_mut().filter(|part| size(part) > share) {
        cut_part(part, share);
    }
    structured.iter_mut().for_each(|structured| shorten::json(structured, share));
    output.and_text(format!("[The result was truncated to {} characters. {place}.]", call.max_chars()))
}

fn cut_part(part: &mut Value, max_chars: usize) {
    if let Some(text) = part["text"].as_str() {
        part["text"] = cut_json(text, max_chars).unwrap_or_else(|| shorten::text(text, max_chars)).into();
    } else if let Some(text) = part["resource"]["text"].as_str() {
        part["resource"]["text"] = shorten::text(text, max_chars).into();
    } else {
        // Half of a sound or of a binary file is of no use.
        *part = json!({"type": "text", "text": format!("[a part of type {} was left out]", part["type"])});
    }
}

fn parse(text: &str) -> Option<Value> {
    text.trim_start().starts_with(['{', '[']).then(|| serde_json::from_str(text).ok())?
}

/// Programs parse such a result, so it stays JSON of the same shape.
fn cut_json(text: &str, max_chars: usize) -> Option<String> {
    let mut value = parse(text)?;
    shorten::json(&mut value, max_chars);
    if let Some(fields) = value.as_object_mut() {
        fields.insert("truncated".into(), true.into());
    }
    // Records keep all their fields, so a deep tree of them can still be too large.
    Some(value.to_string()).filter(|text| text.chars().count() <= max_chars + max_chars / 10)
}

/// Saves the whole result in a form that suits tools which read lines, and says where.
fn save(files: &ResultFiles, output: &ToolOutput, room: usize) -> std::io::Result<String> {
    let name = ResultFiles::new_name();
    let save = |extension: &str, text: &str| files.save(&format!("{name}.{extension}"), text.as_bytes());
    let parts: Vec<&Value> = output.content.iter().filter(|part| part["type"] != "image").collect();
    let texts: Option<Vec<&str>> = parts.iter().map(|part| part["text"].as_str()).collect();
    let whole = match texts.filter(|_| !output.other.contains_key(STRUCTURED)).map(|texts| texts.join("\n")) {
        Some(text) => match parse(&text) {
            Some(value) => value,
            None => return Ok(format!("All of it is in {}", save("txt", &text)?.display())),
        },
        None => json!({"content": parts, STRUCTURED: output.other.get(STRUCTURED)}),
    };
    let path = save("json", &format!("{whole:#}"))?;
    Ok(match Some(longest_text(&whole)).filter(|text| text.len() > room / 2).map(|text| save("txt", text)) {
        Some(Ok(plain)) => format!("All of it is in {}, and its longest text in {}", path.display(), plain.display()),
        _ => format!("All of it is in {}", path.display()),
    })
}

fn longest_text(value: &Value) -> &str {
    let fields = value.as_object().into_iter().flat_map(|fields| fields.values());
    let inner = fields.chain(value.as_array().into_iter().flatten()).map(longest_text);
    inner.chain(value.as_str()).max_by_key(|text| text.len()).unwrap_or_default()
}
