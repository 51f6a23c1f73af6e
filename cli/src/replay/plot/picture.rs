//! Draws a legend, and a panel for each resource.

use std::collections::BTreeSet;
use std::ops::Range;

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};
use weir_core::Reason;

use super::axis::{TimeAxis, UNITS};
use super::timeline::{Measure, Track};
use crate::chart::{self, Axes, Colour, Series};

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

const WIDTH: i32 = 840;
const MARGIN: i32 = 12;
const LEFT: i32 = 76;
const RIGHT: i32 = 32;
const LINE_HEIGHT: i32 = 22;
/// The panels share this height, until each is down to its least.
const PANELS_HEIGHT: i32 = 300;
const LEAST_PANEL_HEIGHT: i32 = 156;
const MAX_NAME_CHARS: usize = 60;

const INK: Colour = RGBColor(0x1f, 0x28, 0x33);
const FAILED: Colour = RGBColor(0x17, 0x55, 0x4a);
const HALF_OPEN: Colour = RGBColor(0x2f, 0x6f, 0xde);
const BAND_OPACITY: f64 = 0.14;

fn look(measure: Measure) -> (String, Colour) {
    match measure {
        Measure::Offered => ("offered".into(), INK),
        Measure::Admitted => ("admitted".into(), chart::ADMITTED),
        Measure::Failed => ("admitted, failed".into(), FAILED),
        Measure::Refused(position) => {
            let reason = Reason::REFUSALS[position];
            (format!("refused: {}", reason.name()), chart::colour_of(reason))
        }
        Measure::StillQueued => ("refused: queued".into(), chart::colour_of(Reason::Contended)),
        Measure::Open => ("breaker open".into(), chart::colour_of(Reason::BreakerOpen)),
        Measure::HalfOpen => ("breaker half open".into(), HALF_OPEN),
    }
}

const fn is_band(measure: Measure) -> bool {
    matches!(measure, Measure::Open | Measure::HalfOpen)
}

fn font(colour: &Colour, anchor: HPos) -> TextStyle<'_> {
    ("sans-serif", 15).into_font().color(colour).pos(Pos::new(anchor, VPos::Center))
}

pub fn svg(axis: &TimeAxis, panels: &[(String, &Track)], remark: Option<String>) -> Result<String> {
    let legend = lay_out_legend(panels.iter().flat_map(|(_, track)| track.rows.keys().copied()).collect());
    let top = legend.last().map_or(0, |(_, (_, y))| y + LINE_HEIGHT / 2);
    let count = panels.len() as i32;
    let panel_height = (PANELS_HEIGHT / count.max(1)).max(LEAST_PANEL_HEIGHT);
    let footer: Vec<_> = (count > 0).then(|| axis.title()).into_iter().chain(remark).collect();
    let bottom = top + count * panel_height;
    let height = bottom + footer.len() as i32 * LINE_HEIGHT + 6;

    let mut svg = String::new();
    {
        let page = SVGBackend::with_string(&mut svg, (WIDTH as u32, height as u32)).into_drawing_area();
        // Its own background keeps it readable on a dark page.
        page.fill(&WHITE)?;
        legend.into_iter().try_for_each(|(measure, place)| draw_legend_entry(&page, measure, place))?;
        for (index, (name, track)) in (0..).zip(panels) {
            let area = page.clone().shrink((0, top + index * panel_height), (WIDTH, panel_height));
            draw_panel(&area, axis, name, track)?;
        }
        for (index, line) in (0..).zip(footer) {
            let place = ((LEFT + WIDTH - RIGHT) / 2, bottom + 12 + index * LINE_HEIGHT);
            page.draw_text(&line, &font(&chart::TEXT, HPos::Center), place)?;
        }
    }
    Ok(svg)
}

fn lay_out_legend(measures: BTreeSet<Measure>) -> Vec<(Measure, (i32, i32))> {
    let (mut x, mut y) = (LEFT, 20);
    let place = |measure| {
        // The viewer picks the font, so this is a guess.
        let width = 32 + look(measure).0.len() as i32 * 13 / 2;
        let starts_bands = measure == Measure::Open;
        if x + width * (1 + i32::from(starts_bands)) > WIDTH {
            (x, y) = (LEFT, y + LINE_HEIGHT);
        }
        x += width;
        (measure, (x - width, y))
    };
    measures.into_iter().map(place).collect()
}

fn draw_legend_entry(page: &Area<'_>, measure: Measure, (x, y): (i32, i32)) -> Result<()> {
    let (label, colour) = look(measure);
    let solid = match measure {
        Measure::Offered => -1..1,
        _ if is_band(measure) => -6..-2,
        _ => -6..6,
    };
    if is_band(measure) {
        page.draw(&Rectangle::new([(x, y - 6), (x + 12, y + 6)], colour.mix(BAND_OPACITY).filled()))?;
    }
    page.draw(&Rectangle::new([(x, y + solid.start), (x + 12, y + solid.end)], colour.filled()))?;
    Ok(page.draw_text(&label, &font(&INK, HPos::Left), (x + 17, y))?)
}

fn draw_panel(area: &Area<'_>, axis: &TimeAxis, name: &str, track: &Track) -> Result<()> {
    let mut title: String = name.chars().take(MAX_NAME_CHARS).collect();
    title.extend((title.len() < name.len()).then_some('…'));
    let bold = ("sans-serif", 17, FontStyle::Bold).into_font().color(&INK);
    area.draw_text(&title, &bold.pos(Pos::new(HPos::Left, VPos::Center)), (LEFT, 16))?;

    let offered = |period| axis.steps(&track.rows[&Measure::Offered], period);
    let highest =
        |points: &[(f64, f64)]| points.iter().fold(0.0, |highest: f64, (_, rate)| highest.max(*rate));
    let (period, unit) =
        UNITS.into_iter().find(|(period, _)| highest(&offered(*period)) >= 1.0).unwrap_or(UNITS[3]);
    let offered = offered(period);
    let stack = track.rows.iter().filter(|(measure, _)| **measure != Measure::Offered && !is_band(**measure));
    let stack =
        stack.map(|(measure, row)| Series { colour: look(*measure).1, points: axis.steps(row, period) });
    let mut tops = chart::stacked(&stack.collect::<Vec<_>>());
    let ceiling = 1.15 * tops.iter().map(|top| highest(&top.points)).fold(highest(&offered), f64::max);

    let mut axes = ChartBuilder::on(area)
        .margin_top(28)
        .margin_right(RIGHT)
        .x_label_area_size(22)
        .margin_left(MARGIN)
        .y_label_area_size(LEFT - MARGIN)
        .build_cartesian_2d(axis.range(), 0.0..ceiling)?;
    chart::grid(&mut axes)
        .x_labels(9)
        .x_label_formatter(&|position| axis.label(*position))
        .y_desc(format!("calls/{unit}"))
        .draw()?;
    draw_bands(&mut axes, axis, track, ceiling)?;
    tops.iter_mut().for_each(|top| top.points = corners(&top.points));
    chart::fill(&mut axes, tops)?;
    axes.draw_series(LineSeries::new(corners(&offered), INK))?;
    Ok(())
}

/// Each state has a lane of its own along the top, since in a long trace one cell can hold both.
fn draw_bands(axes: &mut Axes<'_, '_>, axis: &TimeAxis, track: &Track, ceiling: f64) -> Result<()> {
    for (measure, lane) in [(Measure::Open, 1.0..0.96), (Measure::HalfOpen, 0.96..0.92)] {
        let (Some(row), (_, colour)) = (track.rows.get(&measure), look(measure)) else { continue };
        for Range { start, end } in axis.stretches(row) {
            axes.draw_series([
                Rectangle::new([(start, ceiling), (end, 0.0)], colour.mix(BAND_OPACITY).filled()),
                Rectangle::new([(start, ceiling * lane.start), (end, ceiling * lane.end)], colour.filled()),
            ])?;
        }
    }
    Ok(())
}

/// Leaves out the points along a level stretch, to keep the file small.
fn corners(points: &[(f64, f64)]) -> Vec<(f64, f64)> {
    points
        .chunk_by(|left, right| left.1 == right.1)
        .flat_map(|level| [level[0], level[level.len() - 1]])
        .collect()
}
