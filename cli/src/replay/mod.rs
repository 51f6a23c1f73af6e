//! `weir replay`: what would these rules have done to this traffic?

mod report;
mod simulation;
mod trace;

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::path::Path;

use anyhow::{Context, Result};
use indicatif::{HumanCount, ProgressBar, ProgressFinish, ProgressStyle};
use weir_rules::{Feature, RuleFile};

use self::report::{Lines, Report, Summary};
use self::simulation::Simulation;
use self::trace::Trace;

pub const TRACE_HELP: &str = "\
Each line of the trace is a call. Only at_us is required, and resource too if the rules have several:

  {\"at_us\": 1500, \"resource\": \"login\", \"key\": \"192.0.2.1\", \"cost\": 1,
   \"priority\": \"normal\", \"duration_us\": 800, \"outcome\": \"ok\"}

priority is low, normal or critical. outcome is ok, error, ignore or lost (it never reports).";

/// A shorter trace is over before a progress bar could be read.
const LONG_TRACE_BYTES: u64 = 16 << 20;

pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(count), if count == 1 { "" } else { "s" })
}

pub fn run(rules: &RuleFile, path: &Path, json: bool, out: &mut impl Write) -> Result<()> {
    let name = if path == Path::new("-") { "standard input".into() } else { path.display().to_string() };
    let source = open(path, json).with_context(|| name.clone())?;
    note_what_is_left_out(rules);

    let mut report: Box<dyn Report + '_> =
        if json { Box::new(Lines::new(out)) } else { Box::new(Summary::new(rules, out)) };
    let mut simulation = Simulation::new(rules, &mut *report);
    let mut trace = Trace::new(source, simulation.resources());
    // The calls before a bad line still get their lines of output.
    let mut has_keys = None;
    let read = loop {
        match trace.next_arrival() {
            Ok(Some(arrival)) => {
                *has_keys.get_or_insert(false) |= arrival.call().get_key().is_some();
                simulation.arrive(arrival)?;
            }
            end => break end.with_context(|| name),
        }
    };
    let (engine, out_of_order) = simulation.finish()?;
    drop(trace);
    read?;

    match (has_keys, rules.key_sources().count()) {
        (Some(false), 1..) => eprintln!("note: the rules have keys, but no line has a `key` field"),
        (Some(true), 2..) => {
            eprintln!("note: the rules have several keys, and each line's `key` stands for them all")
        }
        _ => {}
    }
    if out_of_order > 0 {
        let calls = counted(out_of_order, "call");
        eprintln!(
            "note: {calls} came earlier than the line before, and arrived with it instead; sort the trace by at_us"
        );
    }
    Ok(report.finish(&engine)?)
}

/// The progress bar draws only on a terminal, and stays out of the way of lines that go there too.
fn open(path: &Path, json: bool) -> Result<Box<dyn Read>> {
    if path == Path::new("-") {
        return Ok(Box::new(io::stdin().lock()));
    }
    let file = File::open(path)?;
    let length = file.metadata()?.len();
    if length < LONG_TRACE_BYTES || (json && io::stdout().is_terminal()) {
        return Ok(Box::new(file));
    }
    let style = ProgressStyle::with_template("{wide_bar} {bytes} of {total_bytes}, {eta} left")?;
    Ok(Box::new(
        ProgressBar::new(length).with_style(style).with_finish(ProgressFinish::AndClear).wrap_read(file),
    ))
}

fn note_what_is_left_out(rules: &RuleFile) {
    for (feature, why) in [
        (Feature::Http, "a trace has no HTTP requests or responses"),
        (Feature::Retry, "a trace has one outcome for each call"),
        (Feature::Cluster, "the trace stands for the whole cluster"),
        (Feature::Gauges, "a trace has no readings"),
    ] {
        let settings = rules.settings_that_need(feature);
        if let [first, rest @ ..] = &settings[..] {
            let others = if rest.is_empty() {
                String::new()
            } else {
                format!(" and {}", counted(rest.len() as u64, "other setting"))
            };
            eprintln!("note: {why}, so replay leaves out {first}{others}");
        }
    }
}
