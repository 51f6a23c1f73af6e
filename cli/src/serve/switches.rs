//! The operator's switches. They are kept in a file, and in Redis if there is one. The later move of a switch wins.

use std::collections::BTreeMap;
use std::fs;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use weir_rules::RuleFile;
use weir_rules::fleet::wire::SwitchPosition;

use super::{log, unix_millis};

const VERSION: u32 = 1;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Control {
    Switch,
    Breaker,
}

impl Control {
    /// Each position, with its label. The first is the one in which it does nothing. A priority is the lowest admitted.
    pub const fn positions(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::Switch => {
                &[("low", "On"), ("normal", "Normal and up"), ("critical", "Critical only"), ("off", "Off")]
            }
            Self::Breaker => &[("auto", "Auto"), ("open", "Force open"), ("closed", "Force closed")],
        }
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Move {
    /// `None` for the switch over all resources.
    pub resource: Option<String>,
    pub control: Control,
    pub position: String,
    /// In milliseconds since the Unix epoch.
    #[serde(default)]
    pub at: u64,
}

impl Move {
    fn label(&self) -> Option<&'static str> {
        self.control
            .positions()
            .iter()
            .find(|(position, _)| *position == self.position)
            .map(|(_, label)| *label)
    }

    pub fn check(&self, rules: &RuleFile, switches: &Switches) -> Result<()> {
        ensure!(self.label().is_some(), "position: this control has no {:?}", self.position);
        let is_known = switches.moves.contains_key(&(self.resource.clone(), self.control));
        // A switch can always be put back, even if its resource has left the rules.
        if self.position == self.control.positions()[0].0 && is_known {
            return Ok(());
        }
        let position = self.resource.as_ref().map(|name| {
            rules
                .resources()
                .position(|known| known == name)
                .with_context(|| format!("resource: the rules have no {name:?}"))
        });
        let has_breaker = position.transpose()?.is_some_and(|position| rules.has_breaker(position));
        ensure!(self.control == Control::Switch || has_breaker, "resource: this has no breaker");
        Ok(())
    }

    pub fn for_nodes(&self) -> SwitchPosition {
        let control = if self.control == Control::Breaker { "breaker" } else { "switch" };
        (self.resource.clone(), control.into(), self.position.clone())
    }

    pub fn describe(&self) -> String {
        let subject =
            self.resource.as_ref().map_or("all resources".into(), |name| name.escape_debug().to_string());
        let part = if self.control == Control::Breaker { ", breaker" } else { "" };
        format!("{subject}{part}: {}", self.label().unwrap_or_default().to_lowercase())
    }
}

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    switches: Vec<Move>,
}

type Moves = BTreeMap<(Option<String>, Control), Move>;

pub struct Switches {
    path: PathBuf,
    moves: Moves,
}

fn read(path: &Path) -> Result<Vec<Move>> {
    let stored: Stored = match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        bytes => serde_json::from_slice(&bytes?)?,
    };
    ensure!(
        stored.version == VERSION,
        "it is in format {}, and this release reads format {VERSION}",
        stored.version
    );
    Ok(stored.switches)
}

/// One rename, so that a crash leaves the old file or the new.
fn write(path: &Path, moves: &Moves) -> Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    file.write_all(&serde_json::to_vec_pretty(&Stored {
        version: VERSION,
        switches: moves.values().cloned().collect(),
    })?)?;
    file.as_file().sync_all()?;
    Ok(file.persist(path).map(drop)?)
}

impl Switches {
    pub fn open(path: PathBuf) -> Result<Self> {
        let moves = read(&path).with_context(|| path.display().to_string())?;
        Ok(Self {
            path,
            moves: moves.into_iter().map(|moved| ((moved.resource.clone(), moved.control), moved)).collect(),
        })
    }

    pub fn all(&self) -> impl Iterator<Item = &Move> {
        self.moves.values()
    }

    pub fn position(&self, resource: Option<&str>, control: Control) -> &str {
        self.moves
            .get(&(resource.map(Into::into), control))
            .map_or(control.positions()[0].0, |moved| &moved.position)
    }

    /// Moves a switch. If that cannot be saved, it stays where it was.
    pub fn set(&mut self, mut moved: Move) -> Result<()> {
        let (target, mut moves) = ((moved.resource.clone(), moved.control), self.moves.clone());
        moved.at = unix_millis().max(moves.get(&target).map_or(0, |last| last.at + 1));
        let description = moved.describe();
        moves.insert(target, moved);
        write(&self.path, &moves)
            .with_context(|| format!("cannot save {}; see --switches", self.path.display()))?;
        self.moves = moves;
        log(format_args!("switched {description}"));
        Ok(())
    }

    /// Takes up the moves that other copies have made. Returns ours that they lack.
    pub fn merge(&mut self, theirs: &[Move]) -> Vec<Move> {
        let before = self.moves.clone();
        for moved in theirs {
            let target = (moved.resource.clone(), moved.control);
            if before.get(&target).is_none_or(|ours| (ours.at, &ours.position) < (moved.at, &moved.position))
            {
                log(format_args!("switched elsewhere {}", moved.describe()));
                self.moves.insert(target, moved.clone());
            }
        }
        if self.moves != before
            && let Err(error) = write(&self.path, &self.moves)
        {
            log(format_args!("cannot save {}: {error}", self.path.display()));
        }
        self.all().filter(|ours| !theirs.contains(ours)).cloned().collect()
    }
}
