//! Keeps `docs/reference/strategies.md` true.

use locklab::catalogue::WORKLOADS;
use locklab::compare::SafetyTable;
use locklab::{Comparing, Design};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/reference/strategies.md");
const MARKER: &str = "<!-- The rest is generated. -->\n";

fn table(workload: &str, comparing: &Comparing<'_>) -> SafetyTable {
    Design::new(workload).safety_table(comparing).unwrap()
}

/// With the table of one workload, or of `all`, made anew.
fn generated(page: &str, which: &str) -> String {
    let mut new = format!("{}{MARKER}", page.split(MARKER).next().unwrap());
    for workload in WORKLOADS {
        let section = if [workload.name, "all"].contains(&which) {
            let table = table(workload.name, &Comparing::with_seeds(1000)).markdown();
            format!("{}\n\n{}.\n\n{table}", workload.name, workload.about)
        } else {
            Printed::of(page, workload.name).section.to_owned()
        };
        new += &format!("\n## {section}");
    }
    new
}

/// One workload's table, as the page has it.
struct Printed<'a> {
    section: &'a str,
    rows: Vec<Vec<&'a str>>,
}

impl<'a> Printed<'a> {
    fn of(page: &'a str, workload: &str) -> Printed<'a> {
        let mut sections = page.split("\n## ");
        let section = sections.find(|section| section.lines().next() == Some(workload));
        let section = section.unwrap_or_else(|| panic!("{workload} has no table"));
        let cells = |line: &'a str| line.trim_matches('|').split('|').map(str::trim).collect();
        let rows = section
            .lines()
            .filter(|line| line.starts_with('|'))
            .map(cells)
            .collect();
        Printed { section, rows }
    }

    fn cell(&self, strategy: &str, fault: &str) -> &'a str {
        let row = self.rows.iter().find(|row| row[0] == strategy);
        let column = self.rows[0].iter().position(|heading| *heading == fault);
        let place = row.zip(column).map(|(row, column)| row[column]);
        place.unwrap_or_else(|| panic!("the page has no cell for {strategy} under {fault}"))
    }

    /// `None` for a hazard.
    fn says_broken(&self, strategy: &str, fault: &str, property: &str) -> Option<bool> {
        let (before, _) = self.section.split_once(&format!("** {property}"))?;
        let initials = before.rsplit("**").next()?;
        let names_it =
            |fault| (self.cell(strategy, fault).split(['*', ' '])).any(|mark| mark == initials);
        Some(names_it(fault) || names_it("no fault"))
    }
}

/// Its first seeds break nothing that the page says holds.
fn assert_agrees_with_runs(page: &str) {
    for (nth, workload) in WORKLOADS.iter().enumerate() {
        let printed = Printed::of(page, workload.name);
        assert_eq!(
            printed.rows.len(),
            workload.strategies().count() + 2,
            "{}",
            workload.name
        );
        // Each workload tries another share of the locks.
        let strategies = workload.strategies().skip(nth).step_by(WORKLOADS.len());
        let few_seeds = Comparing {
            strategies: strategies.map(str::to_owned).collect(),
            full_size_seeds: 0,
            ..Comparing::with_seeds(4)
        };
        let table = table(workload.name, &few_seeds);
        for (strategy, cell) in
            (table.rows.iter()).flat_map(|row| row.cells.iter().map(|cell| (&row.strategy, cell)))
        {
            let fault = cell.fault.map_or("no fault", |fault| fault.name());
            assert_eq!(
                printed.cell(strategy, fault) == "n/a",
                cell.verdict.is_none()
            );
            for broken in &cell.broken {
                let said = printed.says_broken(strategy, fault, &broken.property);
                assert_eq!(said, Some(true), "the page misses {}", broken.command);
            }
        }
    }
}

fn assert_agrees_with_expected_verdicts(page: &str) {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/verdicts.csv");
    let (mut compared, mut wrong) = (0, Vec::new());
    for row in csv::Reader::from_path(path).unwrap().into_records() {
        let row = row.unwrap();
        let [workload, strategy, settings, faults, property, expected] =
            std::array::from_fn(|nth| &row[nth]);
        let is_a_hazard = property == "mutual-exclusion" && strategy.contains("fenced");
        if !settings.is_empty() || is_a_hazard {
            continue;
        }
        let printed = Printed::of(page, workload);
        let columns = match faults {
            "none" => vec!["no fault"],
            "all" => printed.rows[0][1..].to_vec(),
            kinds => kinds.split(',').collect(),
        };
        let said = columns
            .iter()
            .map(|fault| printed.says_broken(strategy, fault, property));
        if let Some(said) = said.collect::<Option<Vec<_>>>() {
            compared += 1;
            if said.contains(&true) != (expected == "violated") {
                wrong.push(row.iter().collect::<Vec<_>>().join(","));
            }
        }
    }
    assert!(
        compared > 80 && wrong.is_empty(),
        "of {compared}: {wrong:#?}"
    );
}

#[test]
fn the_page_agrees_with_runs_and_with_the_expected_verdicts() {
    let mut page = std::fs::read_to_string(PAGE).unwrap();
    if let Ok(which) = std::env::var("LOCKLAB_REWRITE") {
        page = generated(&page, &which);
        std::fs::write(PAGE, &page).unwrap();
    }
    assert_agrees_with_runs(&page);
    assert_agrees_with_expected_verdicts(&page);
}

#[test]
#[ignore = "takes minutes"]
fn every_cell_is_as_all_its_seeds_make_it() {
    let page = std::fs::read_to_string(PAGE).unwrap();
    assert!(page == generated(&page, "all"), "rewrite {PAGE}");
}
