use secrecy::ExposeSecret;
use serde_json::{from_value, json};
use squelch_connect::SecretSource;

#[test]
fn a_file_is_read_without_its_line_end() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let source: SecretSource = from_value(json!({"file": file.path()})).unwrap();
    assert!(source.read().unwrap_err().to_string().ends_with("it is empty"));
    std::fs::write(&file, "s3cret\n").unwrap();
    assert_eq!(source.read().unwrap().expose_secret(), "s3cret");
}

#[test]
fn a_variable_is_read_or_named_as_missing() {
    let read = |name| from_value::<SecretSource>(json!({"env": name})).unwrap().read();
    assert_eq!(read("CARGO_PKG_NAME").unwrap().expose_secret(), "squelch-connect");
    assert_eq!(
        read("SQUELCH_TEST_UNSET").unwrap_err().to_string(),
        "cannot read a secret from the environment variable SQUELCH_TEST_UNSET: it is not set"
    );
}

#[test]
fn a_pasted_secret_is_refused_and_not_repeated() {
    for written in [json!("s3cret"), json!({"value": "s3cret"}), json!({"env": "A", "file": "b"})] {
        let error = from_value::<SecretSource>(written).unwrap_err();
        assert_eq!(error.to_string(), r#"expected { env = "NAME" } or { file = "PATH" }"#);
    }
}
