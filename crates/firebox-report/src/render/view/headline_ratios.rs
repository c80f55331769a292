//! The ranges of the targets that `Results::headlines` names.

use super::View;
use crate::{
    Bound, Target,
    group::distinct,
    render::table::{Cell, Column, Table},
};

impl View<'_> {
    /// A line for each headline that has a figure: its range over everything, then on each backend.
    pub fn headline_ratios(&self) -> Table {
        let Self { results, .. } = self;
        let shown =
            |target: &&Target| target.value.is_some() && results.headlines.contains(&target.id);
        let measured = results.targets.iter().filter(shown);
        let backends = distinct(
            measured
                .clone()
                .filter_map(|target| target.backend.as_deref()),
        );
        let labels: Vec<_> = backends
            .iter()
            .map(|name| results.backend_label(name))
            .collect();
        let columns = [("Ratio", Column::Prose), ("Range", Column::Figure)]
            .into_iter()
            .chain(labels.iter().map(|label| (label.as_str(), Column::Figure)));
        let rows = results.headlines.iter().filter_map(|id| {
            let all = measured.clone().filter(|target| target.id == *id);
            let first = all.clone().next()?;
            let direction = match first.bound {
                Some(Bound::AtMost) => "lower is better",
                _ => "",
            };
            let name = Cell::new(id).aside(first.description.as_deref().unwrap_or_default());
            let on =
                |name: &&str| range(all.clone().filter(|t| t.backend.as_deref() == Some(*name)));
            let mut cells = vec![name, range(all.clone()).aside(direction)];
            cells.extend(backends.iter().map(on));
            Some(cells)
        });
        Table::new(columns, rows)
    }
}

pub(super) fn range<'a>(targets: impl Iterator<Item = &'a Target>) -> Cell {
    let mut figures: Vec<_> = targets.filter_map(|t| Some((t.value?, &t.unit))).collect();
    figures.sort_by(|a, b| a.0.total_cmp(&b.0));
    let ends = figures.first().into_iter().chain(figures.last());
    Cell::new(distinct(ends.map(|(value, unit)| unit.format(*value))).join(" to "))
}
