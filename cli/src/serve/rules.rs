//! The rule file, watched. Bad rules leave the last good ones in force.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use anyhow::{Context, Result, anyhow};
use axum::body::Bytes;
use weir_core::internal::{Plan, identify};
use weir_rules::{Heap, Host, RuleFile};

use super::{lock, log};
use crate::input::{read_text, rules_as_json};

pub struct Version {
    pub rules: RuleFile,
    pub json: Bytes,
    /// A hash, so that every copy of the server gives the same rules the same one.
    pub name: String,
    plan: OnceLock<Plan<Heap>>,
}

/// The file's text, or why it cannot be read.
type Contents = Result<String, String>;

pub struct LiveRules {
    path: PathBuf,
    /// What the last look found. The file's time and length would not do, since an edit can keep both.
    seen: Contents,
    /// Whether that has been loaded, or found to be bad.
    is_handled: bool,
    pub current: Arc<Version>,
    /// What is wrong with the file as it now is.
    pub problem: Option<String>,
}

fn look(path: &Path) -> Contents {
    read_text(path).map_err(|error| format!("{error:#}"))
}

impl Version {
    fn load(path: &Path, contents: &Contents) -> Result<Arc<Self>> {
        let load = || rules_as_json(path, contents.as_ref().map_err(|problem| anyhow!("{problem}"))?);
        let (rules, json) = load().with_context(|| path.display().to_string())?;
        let name = format!("{:012x}", identify(0, json.as_bytes()) >> 16);
        Ok(Arc::new(Self { name, rules, json: json.into(), plan: OnceLock::new() }))
    }

    pub fn plan(&self) -> &Plan<Heap> {
        self.plan.get_or_init(|| self.rules.plan(&Host::new(0)))
    }
}

impl LiveRules {
    pub fn new(path: PathBuf) -> Result<Self> {
        let seen = look(&path);
        Ok(Self { current: Version::load(&path, &seen)?, path, seen, is_handled: true, problem: None })
    }

    /// Whether these contents are new, and two looks in a row have found them. A file that has only just
    /// changed may be half written, and the first half of YAML can be sound.
    fn has_settled_on(&mut self, contents: &Contents) -> bool {
        if *contents != self.seen {
            (self.seen, self.is_handled) = (contents.clone(), false);
            return false;
        }
        !std::mem::replace(&mut self.is_handled, true)
    }

    pub fn refresh(live: &Mutex<Self>) {
        let path = lock(live).path.clone();
        let contents = look(&path);
        if !lock(live).has_settled_on(&contents) {
            return;
        }

        let read = Version::load(&path, &contents).map_err(|error| format!("{error:#}"));
        let live = &mut *lock(live);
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sound_first_half_of_a_file_is_not_served() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "resources: {}").unwrap();
        let live = Mutex::new(LiveRules::new(file.path().into()).unwrap());
        let resources_after = |text: &str| {
            std::fs::write(&file, text).unwrap();
            LiveRules::refresh(&live);
            lock(&live).current.rules.resources().count()
        };
        let (half, whole) = ("resources:\n  a: {}\n", "resources:\n  a: {}\n  b: {}\n");
        assert_eq!([half, whole, whole].map(resources_after), [0, 0, 2]);
    }
}
