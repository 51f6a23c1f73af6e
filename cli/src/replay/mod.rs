//! `weir replay`: what would these rules have done to this traffic?

mod arrival;
mod jsonl;
mod lines;
mod log;
mod notes;
mod plot;
mod report;
mod script;
mod simulation;

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use clap::{Args, ValueEnum};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use weir_rules::RuleFile;

use self::arrival::Trace;
use self::jsonl::Jsonl;
use self::lines::LineReader;
use self::log::{ENVOY, Log, NGINX};
pub use self::notes::counted;
use self::plot::Plot;
use self::report::{Lines, Report, Summary};
use self::script::Script;
use self::simulation::Simulation;
use crate::input::read_rules;

const TRACE_HELP: &str = "\
In jsonl, each line is a call. Only at_us is required, and resource too if the rules have several:

  {\"at_us\": 1500, \"resource\": \"login\", \"key\": \"192.0.2.1\", \"cost\": 1,
   \"priority\": \"normal\", \"duration_us\": 800, \"outcome\": \"ok\"}

priority is low, normal or critical. outcome is ok, error, ignore or lost (it never reports).
A line can also have a \"tier\", and \"keys\" such as {\"ip\": \"192.0.2.1\", \"org\": \"acme\"}.

In http, each line is a request, with what the upstream would answer. Only at_us and path are required:

  {\"at_us\": 1500, \"method\": \"GET\", \"host\": \"example.com\", \"path\": \"/\", \"ip\": \"192.0.2.1\",
   \"headers\": {}, \"claims\": {}, \"duration_us\": 800, \"response\": {\"status\": 200, \"headers\": {}, \"body\": \"\"}}";

/// A shorter trace is over before a progress bar could be read.
const LONG_TRACE_BYTES: u64 = 16 << 20;

#[derive(Args)]
#[command(after_help = TRACE_HELP)]
pub struct Options {
    /// What the trace is: JSON lines of calls or of HTTP requests, or an access log in that server's default format
    #[arg(long, value_enum, default_value_t = Format::Jsonl)]
    format: Format,
    /// Print one line of JSON for each call, instead of a summary
    #[arg(long)]
    json: bool,
    /// Also draw the traffic over time, into this file
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,
    /// A rule file: JSON if its name ends in .json, and otherwise YAML
    rules: PathBuf,
    /// The recorded traffic, a line for each call, or - for standard input
    trace: PathBuf,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Format {
    Jsonl,
    Nginx,
    Envoy,
    Http,
}

pub fn run(options: &Options, out: &mut impl Write) -> Result<()> {
    let rules = Arc::new(read_rules(&options.rules)?);
    let mut plot = options.plot.as_deref().map(|path| Plot::new(path, &rules, options.format)).transpose()?;
    let mut printed: Box<dyn Report + '_> =
        if options.json { Box::new(Lines::new(out)) } else { Box::new(Summary::new(&rules, out)) };

    let mut reports: Vec<&mut dyn Report> = vec![&mut *printed];
    reports.extend(plot.as_mut().map(|plot| plot as &mut dyn Report));
    let played = play(&rules, options, Simulation::new(&rules, reports));
    let Some(plot) = plot else { return Ok(printed.finish(&played?)?) };

    // A closed pipe is otherwise no fault, so it is made one of another type.
    let engine = played.map_err(|error| anyhow!("{error:#}; no plot was drawn"))?;
    plot.save()?;
    Ok(printed.finish(&engine)?)
}

fn play(
    rules: &Arc<RuleFile>,
    options: &Options,
    mut simulation: Simulation<'_>,
) -> Result<weir_rules::Engine> {
    let path = &options.trace;
    let name = if path == Path::new("-") { "standard input".into() } else { path.display().to_string() };
    let lines = LineReader::new(open(path, options.json).with_context(|| name.clone())?, options.format);
    let mut trace: Box<dyn Trace> = match options.format {
        Format::Jsonl => Box::new(Jsonl::new(lines, rules)),
        Format::Http => Box::new(Script { lines, rules }),
        Format::Nginx => Box::new(Log::new(lines, rules, &NGINX)),
        Format::Envoy => Box::new(Log::new(lines, rules, &ENVOY)),
    };

    // The calls before a bad line still get their lines of output.
    let read = loop {
        match trace.next_arrival() {
            Ok(Some(arrival)) => simulation.arrive(arrival)?,
            end => break end.context(name),
        }
    };
    let (engine, out_of_order) = simulation.finish()?;
    read?;

    let notes = trace.notes(out_of_order);
    // This clears the progress bar.
    drop(trace);
    for note in notes::left_out_of_any_replay(rules).chain(notes) {
        eprintln!("note: {note}");
    }
    Ok(engine)
}

/// The progress bar draws only on a terminal, and stays out of the way of lines that go there too.
fn open(path: &Path, json: bool) -> Result<Box<dyn Read>> {
    if path == Path::new("-") {
        return Ok(Box::new(io::stdin().lock()));
    }
    anyhow::ensure!(
        path.extension().is_none_or(|ending| ending != "gz"),
        "it is compressed; pipe it in from zcat, and give - as the trace"
    );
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
