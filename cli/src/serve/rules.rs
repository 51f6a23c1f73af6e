//! The rule file, watched. Bad rules leave the last good ones in force.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use anyhow::Result;
use axum::body::Bytes;
use weir_core::internal::identify;
use weir_rules::RuleFile;

use super::{lock, log};
use crate::input::read_rules_as_json;

pub struct Version {
    pub rules: RuleFile,
    pub json: Bytes,
    /// A hash, so that every copy of the server gives the same rules the same one.
    pub name: String,
}

pub struct LiveRules {
    path: PathBuf,
    /// The file's time and length when it was last read.
    stamp: Option<(SystemTime, u64)>,
    pub current: Arc<Version>,
    /// What is wrong with the file as it now is.
    pub problem: Option<String>,
}

impl Version {
    fn new((rules, json): (RuleFile, String)) -> Arc<Self> {
        Arc::new(Self {
            name: format!("{:012x}", identify(0, json.as_bytes()) >> 16),
            rules,
            json: json.into(),
        })
    }
}

impl LiveRules {
    pub fn new(path: PathBuf) -> Result<Self> {
        Ok(Self { current: Version::new(read_rules_as_json(&path)?), path, stamp: None, problem: None })
    }

    pub fn refresh(live: &Mutex<Self>) {
        let path = lock(live).path.clone();
        let stamp = path.metadata().and_then(|file| Ok((file.modified()?, file.len()))).ok();
        // A file that has only just changed may be half written, and the first half of YAML can be sound.
        let is_settled = stamp.is_none_or(|(time, _)| !time.elapsed().is_ok_and(|age| age.as_millis() < 200));
        if !is_settled || stamp.is_some() && stamp == lock(live).stamp {
            return;
        }

        let read = read_rules_as_json(&path).map(Version::new).map_err(|error| format!("{error:#}"));
        let live = &mut *lock(live);
        live.stamp = stamp;
        match &read {
            Ok(version) if version.name != live.current.name => {
                log(format_args!("serving rules {}", version.name));
                live.current = version.clone();
            }
            Err(problem) if live.problem.as_ref() != Some(problem) => {
                log(format_args!("still serving rules {}, because of {problem}", live.current.name));
            }
            _ => {}
        }
        live.problem = read.err();
    }
}
