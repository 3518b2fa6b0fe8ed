//! The agent's published interface, against the copies in the repository. `INSTA_UPDATE=always` rewrites those.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

fn print(arguments: &[&str]) -> String {
    let output = Command::new(env!("CARGO_BIN_EXE_sandyard-agent")).args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn parsed(arguments: &[&str]) -> Value {
    serde_json::from_str(&print(arguments)).unwrap()
}

fn assert_current(file: &str, arguments: &[&str]) {
    let (path, wanted) = (Path::new(env!("CARGO_MANIFEST_DIR")).join(file), print(arguments));
    if std::env::var("INSTA_UPDATE").is_ok_and(|mode| mode == "always") {
        std::fs::write(&path, &wanted).unwrap();
    }
    let found = std::fs::read_to_string(&path).unwrap_or_default();
    assert!(found == wanted, "{} is out of date: run `make generate`", path.display());
}

fn references<'a>(value: &'a Value, found: &mut Vec<&'a str>) {
    found.extend(value["$ref"].as_str());
    let fields = value.as_object().into_iter().flat_map(|fields| fields.values());
    fields.chain(value.as_array().into_iter().flatten()).for_each(|inner| references(inner, found));
}

#[test]
fn the_list_of_tools_is_current() {
    assert_current("tools.json", &["print-tools"]);
}

#[test]
fn the_openapi_documents_are_current() {
    assert_current("openapi/v1.json", &["print-openapi", "v1"]);
    assert_current("openapi/v2.json", &["print-openapi", "v2"]);
}

#[test]
fn every_operation_has_a_summary_an_answer_and_an_id_of_its_own() {
    let mut faults = Vec::new();
    for version in ["v1", "v2"] {
        let document = parsed(&["print-openapi", version]);
        let mut ids = BTreeSet::new();
        for operation in
            document["paths"].as_object().unwrap().values().flat_map(|path| path.as_object().unwrap().values())
        {
            let id = operation["operationId"].as_str().unwrap();
            let says_nothing =
                operation["responses"]["200"]["content"].as_object().is_some_and(|kinds| kinds.is_empty());
            if operation["summary"] == "" || says_nothing && !id.starts_with("head_") || !ids.insert(id) {
                faults.push(id.to_owned());
            }
        }
    }
    assert_eq!(faults, Vec::<String>::new());
}

#[test]
fn every_reference_resolves() {
    for version in ["v1", "v2"] {
        let (document, mut found) = (parsed(&["print-openapi", version]), Vec::new());
        references(&document, &mut found);
        assert!(!found.is_empty());
        found.retain(|reference| document.pointer(&reference[1..]).is_none());
        assert_eq!(found, Vec::<&str>::new());
    }
}

#[test]
fn every_tool_has_a_name_of_its_own_and_a_description() {
    let (tools, mut names) = (parsed(&["print-tools"]), BTreeSet::new());
    for tool in tools["tools"].as_array().unwrap().iter().map(|entry| &entry["tool"]) {
        assert!(names.insert(tool["name"].as_str().unwrap()), "{} is there twice", tool["name"]);
        assert!(tool["description"].as_str().unwrap().len() > 20, "{} says too little", tool["name"]);
    }
}

#[test]
fn the_reference_lists_every_error_code() {
    let page = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs/reference/errors.md");
    let page = std::fs::read_to_string(page).unwrap();
    let section = page.split("\n## ").find(|section| section.starts_with("Codes")).unwrap();
    let listed: Vec<&str> = section.lines().filter_map(|row| row.strip_prefix("| `")?.split('`').next()).collect();
    for version in ["v1", "v2"] {
        let document = parsed(&["print-openapi", version]);
        assert_eq!(document["components"]["schemas"]["ErrorCode"]["enum"], Value::from(listed.clone()));
    }
}
