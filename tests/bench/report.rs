//! Prints each figure beside its target, and remembers the misses.

use std::fmt;

use crate::timing::Figure;

#[derive(Clone, Copy)]
pub enum Target {
    AtLeast(f64),
    AtMost(f64),
}

impl Target {
    fn is_met_by(self, value: f64) -> bool {
        match self {
            Self::AtLeast(least) => value >= least,
            Self::AtMost(most) => value <= most,
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&match self {
            Self::AtLeast(least) => format!("at least {least}"),
            Self::AtMost(most) => format!("at most {most}"),
        })
    }
}

#[derive(Default)]
pub struct Report {
    scenario: &'static str,
    met: usize,
    shortfalls: Vec<String>,
}

impl Report {
    pub fn begin(&mut self, scenario: &'static str, about: &str) {
        self.scenario = scenario;
        println!("\n{scenario}: {about}");
    }

    /// A baseline, or another figure that has no target.
    pub fn note(&self, label: &str, figure: impl Into<Figure>, unit: &str) {
        println!("{}", row(label, figure.into(), unit).trim_end());
    }

    pub fn check(&mut self, label: &str, figure: impl Into<Figure>, unit: &str, target: Target) {
        let figure = figure.into();
        let is_met = target.is_met_by(figure.median);
        let verdict = if is_met { "met" } else { "MISSED" };
        println!("{} {target:<15} {verdict}", row(label, figure, unit));
        if is_met {
            self.met += 1;
        } else {
            let figure = format!("{} {unit}", rounded(figure.median));
            let scenario = self.scenario;
            self.shortfalls.push(format!("{scenario}: {label}: {}, not {target}", figure.trim()));
        }
    }

    pub fn skip(&self, need: &str) {
        println!("  skipped: needs {need}");
    }

    /// The scenario ended before it had all its figures.
    pub fn fail(&mut self) {
        self.shortfalls.push(format!("{}: did not run to its end", self.scenario));
    }

    /// Whether every target was met.
    pub fn conclude(self) -> bool {
        println!("\n{} met, {} missed", self.met, self.shortfalls.len());
        self.shortfalls.iter().for_each(|shortfall| println!("  {shortfall}"));
        self.shortfalls.is_empty()
    }
}

fn row(label: &str, Figure { median, range }: Figure, unit: &str) -> String {
    let range = range.map(|(low, high)| format!("({} to {})", rounded(low), rounded(high)));
    format!("  {label:<52} {:>8} {unit:<8} {:<18}", rounded(median), range.unwrap_or_default())
}

fn rounded(value: f64) -> String {
    let decimals = match value {
        _ if value >= 100.0 || value.fract() == 0.0 => 0,
        10.0.. => 1,
        _ => 3,
    };
    format!("{value:.decimals$}")
}
