//! The active blocks as files for nginx, nftables and anything that reads a list.
//!
//! Only parsed addresses go into a file, and a file is replaced whole, so its reader never meets one that it cannot
//! load. If anything fails, the last good file stays.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::net::IpAddr;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use squelch_records::{digest, shorten};

use crate::settings::Outlet;
use crate::{Result, Site, about};

const HEADER: &str = "# Written by Squelch, which overwrites any change.\n";
const RELOAD_TIME: Duration = Duration::from_secs(30);

/// Each address with the seconds that its block has left.
type Blocks = BTreeMap<IpAddr, i64>;
type Render = fn(&Blocks) -> String;

fn nginx(blocks: &Blocks) -> String {
    HEADER.to_owned() + &String::from_iter(blocks.keys().map(|address| format!("deny {address};\n")))
}

fn list(blocks: &Blocks) -> String {
    blocks.keys().map(|address| format!("{address}\n")).collect()
}

/// One transaction that replaces Squelch's own table. The kernel ends each block on time, even if Squelch is down.
fn nftables(blocks: &Blocks) -> String {
    let mut text = format!("{HEADER}table inet squelch\ndelete table inet squelch\ntable inet squelch {{\n");
    for version in [4, 6] {
        text += &format!("    set blocked{version} {{\n        type ipv{version}_addr\n        flags timeout\n");
        let own = blocks.iter().filter(|(address, _)| address.is_ipv4() == (version == 4));
        let elements =
            own.map(|(address, left)| format!("            {address} timeout {}m{}s,\n", left / 60, left % 60));
        if let Some(elements) = Some(String::from_iter(elements)).filter(|elements| !elements.is_empty()) {
            text += &format!("        elements = {{\n{elements}        }}\n");
        }
        text += "    }\n";
    }
    text + "    chain input {\n        type filter hook input priority -10; policy accept;\n        \
            ip saddr @blocked4 drop\n        ip6 saddr @blocked6 drop\n    }\n}\n"
}

impl Site {
    /// Writes each configured file whose blocks have changed since this process last did, and runs its reload command.
    /// One file's failure does not hold back the others, and the next call tries it again.
    pub fn publish(&self) -> Result<()> {
        let (settings, mut published) = (self.settings(), self.published.lock());
        let mut expiries = Blocks::new();
        // The settings may have changed since a block was approved.
        for block in self.store.active_blocks()?.iter().filter(|block| settings.protection(block.address).is_none()) {
            let expiry = expiries.entry(block.address).or_default();
            *expiry = block.expires.as_second().max(*expiry);
        }
        let (version, now) = (digest([format!("{expiries:?}")]), self.now());
        let blocks = expiries.into_iter().map(|(address, expiry)| (address, (expiry - now).max(1))).collect();
        let outlets: [(_, Render); 3] =
            [(&settings.nginx, nginx), (&settings.nftables, nftables), (&settings.list, list)];
        let mut outcome = Ok(());
        for (outlet, render) in outlets {
            let Some(Outlet { file, reload }) = outlet else { continue };
            if published.get(file) != Some(&version) || !file.exists() {
                published.remove(file);
                match replace(file, &render(&blocks)).and_then(|()| run(reload)) {
                    Ok(()) => _ = published.insert(file.clone(), version.clone()),
                    Err(error) => outcome = Err(about(file, error)),
                }
            }
        }
        outcome
    }
}

fn replace(path: &Path, text: &str) -> io::Result<()> {
    let draft = squelch_events::Draft::holding(path, text)?;
    #[cfg(unix)]
    draft.file().set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o644))?;
    draft.finish()
}

fn run(command: &[String]) -> io::Result<()> {
    let Some((program, arguments)) = command.split_first() else { return Ok(()) };
    let fail = |why: String| io::Error::other(format!("`{}` {why}", command.join(" ")));
    let mut messages: File = tempfile::tempfile()?;
    let mut start = Command::new(program);
    start.args(arguments).stdin(Stdio::null()).stdout(Stdio::null()).stderr(messages.try_clone()?);
    let (mut child, started) =
        (start.spawn().map_err(|error| fail(format!("could not run: {error}")))?, Instant::now());
    let status = loop {
        match child.try_wait()? {
            Some(status) => break status,
            None if started.elapsed() > RELOAD_TIME => child.kill()?,
            None => {}
        }
        std::thread::sleep(Duration::from_millis(5));
    };
    if status.success() {
        return Ok(());
    }
    let mut said = Vec::new();
    messages.rewind()?;
    messages.take(4096).read_to_end(&mut said)?;
    Err(fail(format!("failed ({status}): {}", shorten(String::from_utf8_lossy(&said).trim(), 400))))
}
