use sandyard_ingress::fleet::envelope::Envelope;
use sandyard_ingress::fleet::session::{MAX_BYTES, Session, SessionError};
use sandyard_ingress::fleet::tools::Selection;
use sandyard_ingress::record::Record;
use serde_json::json;

#[test]
fn a_sessions_sandbox_keeps_its_name_across_releases() {
    let name = |session: &str| Session::new(session.as_bytes()).unwrap().sandbox_name("api-key");
    assert_eq!(name("My Session"), "my-session-716e6a1291c9e73867d1a355");
    assert_eq!(name("会话"), "session-e927254b47a95e4cb371ca0f");
}

#[test]
fn a_session_name_is_text_of_a_bounded_length() {
    assert_eq!(Session::new(b""), Err(SessionError::Empty));
    assert_eq!(Session::new(&[b'a'; MAX_BYTES + 1]), Err(SessionError::TooLong));
    assert_eq!(Session::new(b"caf\xe9"), Err(SessionError::NotText));
}

#[test]
fn groups_pick_the_listed_tools() {
    let names =
        |query| Selection::from_query(query).unwrap().list().into_iter().map(|tool| tool.name).collect::<Vec<_>>();
    let lifecycle = ["list", "create", "stop", "restart", "delete", "snapshot", "restore", "fork"]
        .map(|action| format!("container_{action}"));
    assert_eq!(names("tools=Container,"), lifecycle);
    assert!(!names("tools=shell").iter().any(|name| name.starts_with("container_")));
    assert!(Selection::from_query("tools=shel").unwrap_err().to_string().contains("\"shel\""));
}

#[test]
fn a_messages_id_is_a_short_string_a_number_or_null() {
    let read = |id| {
        Envelope::read(format!("{:#}", json!({"id": id, "method": "tools/call", "params": {"name": "x"}})).as_bytes())
    };
    for id in [json!(-1), json!("a"), json!(null)] {
        let message = read(id.clone()).unwrap();
        assert_eq!((message.tool.is_none(), &message.id), (id.is_null(), &id));
    }
    for id in [json!([0]), json!({}), json!(true), json!("a".repeat(2000))] {
        assert!(read(id).unwrap_err().to_string().starts_with("id is not"));
    }
}

#[test]
fn an_error_does_not_repeat_the_message() {
    let long = "a".repeat(2000);
    for message in [json!(long), json!({"id": 1, "method": "tools/call", "params": long})] {
        assert!(Envelope::read(message.to_string().as_bytes()).unwrap_err().to_string().len() < 100);
    }
}

#[test]
fn a_suspend_after_a_stop_and_a_resume_is_no_stop() {
    let is_stopped = |generation: i64| {
        let metadata = json!({
            "generation": generation,
            "creationTimestamp": "2026-01-01T00:00:00Z",
            "labels": {"sandyard.dev/team": "blue"},
            "annotations": {"sandyard.dev/session": "s", "sandyard.dev/stopped": "2"},
        });
        let stored = serde_json::from_value(json!({"metadata": metadata, "spec": {"suspended": true}})).unwrap();
        Record::read(&stored, true).member.unwrap().stopped
    };
    assert_eq!([2, 4].map(is_stopped), [true, false]);
}

#[test]
fn tickets_have_no_salt_until_the_teams_key_changes() {
    let member = |annotations| {
        let labels = json!({"sandyard.dev/team": "blue"});
        let metadata =
            json!({"creationTimestamp": "2026-01-01T00:00:00Z", "labels": labels, "annotations": annotations});
        Record::read(&serde_json::from_value(json!({"metadata": metadata})).unwrap(), true).member.unwrap()
    };
    let released = member(json!({"sandyard.dev/session": "s"}));
    let recorded = member(json!({"sandyard.dev/session": "s", "sandyard.dev/first-fleet-key": "one"}));
    assert_eq!([Some("one"), None].map(|key| released.salt_for(key)), [None, Some("none")]);
    assert_eq!([Some("one"), Some("two"), None].map(|key| recorded.salt_for(key)), [None, Some("two"), Some("none")]);
}
