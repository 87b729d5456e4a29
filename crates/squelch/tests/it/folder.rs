//! A scratch folder to run the real program in.

use std::process::Command;

use serde_json::{Value, json};

pub struct Folder(tempfile::TempDir);

pub struct Run {
    pub code: i32,
    pub out: String,
    pub messages: String,
}

impl Folder {
    pub fn new() -> Folder {
        Folder(tempfile::tempdir().unwrap())
    }

    pub fn path(&self) -> &std::path::Path {
        self.0.path()
    }

    pub fn write(&self, path: &str, text: impl AsRef<[u8]>) {
        let path = self.0.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).and_then(|()| std::fs::write(path, text)).unwrap();
    }

    pub fn read(&self, path: &str) -> String {
        std::fs::read_to_string(self.0.path().join(path)).unwrap()
    }

    pub fn write_lines(&self, path: &str, records: &[Value]) {
        self.write(path, String::from_iter(records.iter().map(|record| format!("{record}\n"))));
    }

    /// Writes a Windows rule with one selection, tagged with `technique`.
    pub fn write_rule(&self, path: &str, category: &str, selection: &str, technique: &str) {
        let name = path.rsplit('/').next().unwrap();
        let head = format!("title: {name}\nid: {name}\ntags: [attack.execution, attack.{technique}]\n");
        let logsource = format!("logsource: {{product: windows, category: {category}}}\n");
        self.write(&format!("{path}.yml"), format!("{head}{logsource}detection:\n  s: {selection}\n  condition: s\n"));
    }

    /// Squelch with the words of `arguments`, and with nothing from the environment.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_squelch"));
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap_or_default());
        command.args(arguments.split(' ')).current_dir(&self.0);
        command
    }

    pub fn run(&self, arguments: &str) -> Run {
        let output = self.command(arguments).output().unwrap();
        let [out, messages] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Run { code: output.status.code().unwrap(), out, messages }
    }
}

impl Run {
    pub fn json(&self) -> Value {
        self.out.parse().unwrap_or_else(|_| panic!("{}{}", self.out, self.messages))
    }
}

/// A Sysmon event with this id and these fields.
pub fn sysmon(id: u32, mut fields: Value) -> Value {
    let envelope =
        json!({"Channel": "Microsoft-Windows-Sysmon/Operational", "EventID": id, "@timestamp": "2026-03-01T10:00:00Z"});
    fields.as_object_mut().unwrap().extend(envelope.as_object().unwrap().clone());
    fields
}
