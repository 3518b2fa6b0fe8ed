use std::time::Duration;

use http::HeaderValue;
use sandyard_telemetry::Report;
use sandyard_telemetry::settings::Settings;

const ENDPOINT: &str = "EXPORTER_OTLP_ENDPOINT=http://collector:4318";

/// Whether traces are on with these `NAME=value` pairs, each without its `OTEL_`.
fn is_on(variables: &[&str]) -> Result<bool, String> {
    let lookup = |name: &str| {
        let prefix = format!("{}=", name.strip_prefix("OTEL_")?);
        variables.iter().find_map(|pair| Some(pair.strip_prefix(&prefix)?.to_owned()))
    };
    Settings::read(lookup).map(|settings| settings.is_some()).map_err(|error| error.to_string())
}

#[test]
fn traces_are_on_only_when_a_collector_is_named() {
    let cases: [(&[&str], bool); 9] = [
        (&[], false),
        (&["SERVICE_NAME=app", "EXPORTER_OTLP_PROTOCOL=grpc"], false),
        (&["EXPORTER_OTLP_ENDPOINT="], false),
        (&[ENDPOINT, "SDK_DISABLED=TRUE"], false),
        (&[ENDPOINT, "TRACES_EXPORTER=none"], false),
        (&[ENDPOINT], true),
        (&["TRACES_EXPORTER=otlp"], true),
        (&["EXPORTER_OTLP_TRACES_ENDPOINT=https://collector/spans", "EXPORTER_OTLP_HEADERS=a=b==, c=d"], true),
        (&[ENDPOINT, "EXPORTER_OTLP_PROTOCOL=grpc", "EXPORTER_OTLP_TRACES_PROTOCOL=http/protobuf"], true),
    ];
    for (variables, expected) in cases {
        assert_eq!(is_on(variables), Ok(expected), "{variables:?}");
    }
}

#[test]
fn a_wrong_setting_is_named_without_its_secret() {
    for wrong in [
        "EXPORTER_OTLP_PROTOCOL=grpc",
        "EXPORTER_OTLP_TRACES_ENDPOINT=user:secret@collector:4318",
        "EXPORTER_OTLP_HEADERS=Authorization: secret",
        "EXPORTER_OTLP_TIMEOUT=10s",
        "EXPORTER_OTLP_COMPRESSION=zstd",
        "EXPORTER_OTLP_CLIENT_KEY=/key.pem",
        "TRACES_EXPORTER=zipkin",
        "TRACES_SAMPLER=xray",
        "TRACES_SAMPLER_ARG=50",
    ] {
        let message = is_on(&[wrong, ENDPOINT, "TRACES_SAMPLER=traceidratio"]).expect_err(wrong);
        assert!(message.contains(wrong.split('=').next().unwrap()) && !message.contains("secret"), "{message}");
    }
}

#[test]
fn a_report_must_fit_its_request() {
    let second = Duration::from_secs(1);
    for (route, fits) in [
        ("/v1/shell/abc/view", true),
        ("/v1/shell/{session_id}/view", true),
        ("/v1/{*rest}", true),
        ("", false),
        ("/v1/shell/{id}", false),
        ("/v1/shell/{id}/view/{more}", false),
        ("/v1/{*rest}/any text", false),
        ("/v1/shell/{<b>}/view", false),
        ("/v1/file/{id}/view", false),
    ] {
        let header = Report { duration: 9 * second, route: Some(route) }.to_header().unwrap();
        let expected = Report { duration: second, route: fits.then_some(route) };
        assert_eq!(Report::from_header(&header, "/v1/shell/abc/view", second), Some(expected), "{route}");
    }
    assert_eq!(Report::from_header(&HeaderValue::from_static("-1;/"), "/", second), None);
}
