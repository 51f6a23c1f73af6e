//! One service's limit, goodput and latency over time, under each contender.

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;
use weir_adaptive_tests::cases::{FIRST_SEED, Score, Service};
use weir_adaptive_tests::service::{Phase, Second, Spread};

use crate::{Contender, FIXED_IDEAL, GRADIENT2_PER_CALL, GRADIENT2_WINDOWED, WEIR};

const SERVICE: Service =
    Service { workers: 100, service_time: 0.06, spread: Spread::LogNormal, seed: FIRST_SEED };
const SECONDS_PER_PHASE: usize = 60;
const SECONDS_PER_POINT: usize = 3;
const WIDTH: u32 = 900;
const TEXT: RGBColor = RGBColor(0x44, 0x4e, 0x59);
const GRID: RGBColor = RGBColor(0xe6, 0xeb, 0xf1);
const LINES: [(Contender, RGBColor); 4] = [
    (WEIR, RGBColor(0x1f, 0x93, 0x6c)),
    (FIXED_IDEAL, RGBColor(0x4a, 0x7f, 0xd6)),
    (GRADIENT2_WINDOWED, RGBColor(0xd9, 0x4a, 0x3d)),
    (GRADIENT2_PER_CALL, RGBColor(0xf0, 0xa8, 0x30)),
];

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

struct Panel {
    title: &'static str,
    /// Higher values are drawn at the top edge.
    top: f64,
    target: Option<f64>,
    value: fn(&Phase, &[Second]) -> f64,
}

const PANELS: [Panel; 3] = [
    Panel {
        title: "Limit, in calls",
        top: 250.0,
        target: None,
        value: |_, seconds| {
            seconds.iter().map(|second| f64::from(second.last_limit)).sum::<f64>() / seconds.len() as f64
        },
    },
    Panel {
        title: "Goodput, in % of capacity (target: at least 90)",
        top: 110.0,
        target: Some(90.0),
        value: |phase, seconds| 100.0 * Score::of(phase, seconds).goodput,
    },
    Panel {
        title: "Mean latency, in times the unloaded latency (target: at most 2)",
        top: 4.0,
        target: Some(2.0),
        value: |phase, seconds| Score::of(phase, seconds).latency,
    },
];

pub fn draw(path: &str) -> Result<()> {
    let overload = Phase { seconds: SECONDS_PER_PHASE, ..SERVICE.phase(2.0) };
    let slower = Phase { service_time: 2.0 * SERVICE.service_time, ..overload };
    let phases = [overload, Phase { workers: SERVICE.workers / 2, ..overload }, overload, slower, slower];
    let names = ["cold start", "capacity halves", "capacity doubles", "twice as slow", "no change"];
    let runs = LINES.map(|((_, new_limit), _)| SERVICE.simulate(&mut *new_limit(&SERVICE), &phases));

    let root = SVGBackend::new(path, (WIDTH, 720)).into_drawing_area();
    root.fill(&WHITE)?;
    let (header, body) = root.split_vertically(60);
    draw_header(&header, &names)?;
    for (area, panel) in body.split_evenly((PANELS.len(), 1)).iter().zip(&PANELS) {
        draw_panel(area, panel, &phases, &runs)?;
    }
    Ok(root.present()?)
}

fn font() -> TextStyle<'static> {
    ("sans-serif", 16).into_font().color(&TEXT)
}

/// The legend, and each phase's name above where it starts.
fn draw_header(area: &Area<'_>, phase_names: &[&str]) -> Result<()> {
    for (((name, _), colour), x) in LINES.into_iter().zip([55, 175, 410, 650]) {
        area.draw(&Rectangle::new([(x, 16), (x + 24, 20)], colour.filled()))?;
        area.draw_text(name, &font(), (x + 30, 12))?;
    }
    let phase_width = (WIDTH as usize - 70) / phase_names.len();
    for (index, name) in phase_names.iter().enumerate() {
        area.draw_text(&format!("| {name}"), &font(), ((48 + index * phase_width) as i32, 42))?;
    }
    Ok(())
}

fn draw_panel(area: &Area<'_>, panel: &Panel, phases: &[Phase], runs: &[Vec<Vec<Second>>]) -> Result<()> {
    let end = (phases.len() * SECONDS_PER_PHASE) as f64;
    let changes = (0..=phases.len()).map(|index| (index * SECONDS_PER_PHASE) as f64);
    let mut chart = ChartBuilder::on(area)
        .caption(panel.title, font())
        .margin_right(20)
        .x_label_area_size(30)
        .y_label_area_size(50)
        .build_cartesian_2d(0.0..end, 0.0..panel.top)?;
    chart
        .configure_mesh()
        .disable_x_mesh()
        .max_light_lines(0)
        .bold_line_style(GRID)
        .axis_style(TEXT)
        .label_style(font())
        .x_labels(16)
        .y_labels(6)
        .x_label_formatter(&|at| {
            if at % SECONDS_PER_PHASE as f64 == 0.0 { format!("{at} s") } else { String::new() }
        })
        .y_label_formatter(&|value| format!("{value}"))
        .draw()?;
    chart.draw_series(changes.map(|at| PathElement::new([(at, 0.0), (at, panel.top)], TEXT.mix(0.3))))?;
    if let Some(target) = panel.target {
        chart.draw_series(DashedLineSeries::new([(0.0, target), (end, target)], 6, 4, TEXT.into()))?;
    }
    // In reverse, so that the first in the legend is on top.
    for (run, (_, colour)) in runs.iter().zip(LINES).rev() {
        let values = phases.iter().zip(run).flat_map(|(phase, seconds)| {
            seconds.chunks(SECONDS_PER_POINT).map(|chunk| (panel.value)(phase, chunk).min(panel.top))
        });
        let times = (0..).map(|index| (f64::from(index) + 0.5) * SECONDS_PER_POINT as f64);
        chart.draw_series(LineSeries::new(times.zip(values), colour.stroke_width(2)))?;
    }
    Ok(())
}
