//! The page of `compare`, and the table of strategy against fault.

use locklab_models::settings::{self, Values};
use locklab_sim::Fault;
use serde::Serialize;

use super::render;
use crate::advice::compare::{Broken, Cell, Comparison, Costs, SafetyRow, SafetyTable};
use crate::base::Error;
use crate::base::text::assignments;
use crate::render::text::COST_HEADINGS;

#[derive(Serialize)]
pub(super) struct Matrix<'a> {
    target: &'a str,
    samples: String,
    assumptions: Values,
    /// Names, each with what happens.
    faults: Vec<(&'static str, &'static str)>,
    rows: Vec<Row<'a>>,
}

#[derive(Serialize)]
struct Row<'a> {
    strategy: &'a str,
    /// The percentage of requests that fail under the load, if most do. That may be all that keeps it safe.
    failing: Option<u32>,
    squares: Vec<Square<'a>>,
}

#[derive(Serialize)]
struct Square<'a> {
    cell: &'a Cell,
    /// The violation that stands for the cell, and two words for it.
    shown: Option<(&'a Broken, &'a str)>,
    link: Option<String>,
    /// All its settings, and the most that its fault was allowed to do.
    assumes: String,
    bound: Option<String>,
}

/// The violation to tell of: one that needs the cell's fault, if any does.
pub(super) fn foremost(cell: &Cell) -> Option<&Broken> {
    (cell.broken.iter().find(|broken| broken.needs_the_fault)).or(cell.broken.first())
}

/// A cell has the size of its own fault, and of no other, among its settings.
fn bound(cell: &Cell) -> Option<String> {
    let sizes = [
        settings::DRIFT.name,
        settings::SKEW.name,
        settings::PAUSE.name,
    ];
    let size = sizes.into_iter().find_map(|key| cell.settings.get(key))?;
    let work = cell
        .settings
        .get("work")
        .map(|work| format!(", work {work}"));
    Some(format!("up to {size}{}", work.unwrap_or_default()))
}

impl<'a> Matrix<'a> {
    /// `link` gives the address of a strategy's story under a fault, if it has a page.
    pub fn new(
        table: &'a SafetyTable,
        link: impl Fn(&str, Option<Fault>) -> Option<String>,
    ) -> Matrix<'a> {
        let row = |SafetyRow {
                       strategy, cells, ..
                   }: &'a SafetyRow| {
            let square = |cell: &'a Cell| Square {
                cell,
                assumes: assignments(&cell.settings),
                bound: bound(cell),
                shown: foremost(cell).map(|broken| (broken, broken.symptom.as_str())),
                link: foremost(cell).and_then(|broken| {
                    link(strategy, cell.fault.filter(|_| broken.needs_the_fault))
                }),
            };
            Row {
                strategy,
                failing: None,
                squares: cells.iter().map(square).collect(),
            }
        };
        let named = |fault: &Option<Fault>| {
            fault.map_or(("no fault", "Only the usual jitter"), |fault| {
                (fault.name(), fault.about())
            })
        };
        Matrix {
            target: &table.target,
            samples: table.sample_sizes(),
            assumptions: table.assumptions(),
            faults: table.faults.iter().map(named).collect(),
            rows: table.rows.iter().map(row).collect(),
        }
    }
}

#[derive(Serialize)]
struct Chart {
    title: &'static str,
    parts: Vec<&'static str>,
    /// For each strategy: its name, each part's share of the longest bar in percent, and its figures.
    bars: Vec<(String, Vec<f64>, String)>,
}

/// A part of a bar: its name, its column among the costs' cells, and its size.
type Part = (&'static str, usize, fn(&Costs) -> f64);

#[rustfmt::skip]
const CHARTS: [(&str, &[Part]); 6] = [
    ("How requests end", &[("served", 1, |costs| costs.served), ("refused", 2, |costs| costs.refused), ("failed", 3, |costs| costs.failed)]),
    ("Latency", &[("p50", 4, |costs| costs.latency_p50_ms), ("p99", 5, |costs| costs.latency_p99_ms - costs.latency_p50_ms)]),
    ("Time that a request holds a connection", &[("held", 6, |costs| costs.connection_ms)]),
    ("Most connections in use at once", &[("peak", 7, |costs| costs.peak_connections.into())]),
    ("Calls in one run", &[("SQL", 8, |costs| costs.statements), ("Redis", 10, |costs| costs.redis_commands), ("other", 11, |costs| costs.other_calls)]),
    ("Trouble in one run", &[("deadlocks", 12, |costs| costs.deadlocks), ("lock time-outs", 13, |costs| costs.lock_timeouts), ("pool time-outs", 14, |costs| costs.pool_timeouts)]),
];

fn chart(title: &'static str, parts: &[Part], all: &[Costs]) -> Chart {
    let sizes = |costs: &Costs| {
        parts
            .iter()
            .map(|(.., size)| size(costs))
            .collect::<Vec<_>>()
    };
    let longest = all
        .iter()
        .map(|costs| sizes(costs).iter().sum())
        .fold(f64::MIN_POSITIVE, f64::max);
    let bar = |costs: &Costs| {
        let cells = costs.cells();
        let figures: Vec<_> = parts
            .iter()
            .map(|(_, column, _)| cells[*column].as_str())
            .collect();
        let shares = sizes(costs)
            .into_iter()
            .map(|size| (size / longest * 1000.0).round() / 10.0);
        (cells[0].clone(), shares.collect(), figures.join(" / "))
    };
    Chart {
        title,
        parts: parts.iter().map(|(name, ..)| *name).collect(),
        bars: all.iter().map(bar).collect(),
    }
}

impl Comparison {
    /// One self-contained page: what breaks each strategy, and its costs as bar charts.
    pub fn html(&self) -> Result<String, Error> {
        #[derive(Serialize)]
        struct Page<'a> {
            matrix: Matrix<'a>,
            method: [String; 3],
            charts: [Chart; 6],
            headings: [(&'static str, &'static str); 15],
            figures: Vec<[String; 15]>,
        }
        let mut matrix = Matrix::new(&self.safety, |strategy, fault| {
            let row = self
                .safety
                .rows
                .iter()
                .position(|row| row.strategy == strategy)?;
            Some(format!("#{row}-{}", fault.map_or("no-fault", Fault::name)))
        });
        for (row, costs) in matrix.rows.iter_mut().zip(&self.costs) {
            let share = costs.failed / (costs.served + costs.refused + costs.failed);
            row.failing = (share > 0.5).then(|| (share * 100.0).round() as u32);
        }
        let page = Page {
            matrix,
            method: self.cost_method(),
            charts: CHARTS.map(|(title, parts)| chart(title, parts, &self.costs)),
            headings: COST_HEADINGS,
            figures: self.costs.iter().map(Costs::cells).collect(),
        };
        render("compare.html", page)
    }
}
