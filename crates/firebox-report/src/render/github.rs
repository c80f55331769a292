//! The JSON of github-action-benchmark, which takes one direction for a whole file.

use serde::Serialize;

use super::view::{facts, params, value_interval};
use crate::{Better, Measurement, Results, RowId, Unit};

#[derive(Serialize)]
struct Entry {
    name: String,
    unit: String,
    value: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    range: Option<String>,
    extra: String,
}

pub(super) fn entries(results: &Results) -> String {
    let provenance = results.runs().flat_map(|run| {
        let command = run.command.clone().map(|text| ("Command".into(), text));
        let lines = facts(run).into_iter().chain(command);
        lines.map(|(name, text)| format!("{name}: {text}"))
    });
    let provenance = provenance.collect::<Vec<_>>().join("\n");
    let rows = results.measurements.iter().filter(|row| !row.detail);
    let entries: Vec<_> = rows
        .filter_map(|r| entry(results, r, &provenance))
        .collect();
    serde_json::to_string_pretty(&entries).expect("entries are plain data") + "\n"
}

fn entry(results: &Results, row: &Measurement, provenance: &str) -> Option<Entry> {
    let (unit, smaller_is_better): (String, fn(f64) -> f64) = match (row.better, &row.unit) {
        (Better::Neither, _) => return None,
        (Better::Lower, unit) => (unit.to_string(), |value| value),
        (Better::Higher, Unit::PerSecond) => ("ns/item".into(), |rate| 1e9 / rate),
        (Better::Higher, Unit::BytesPerSecond) => ("ns/byte".into(), |rate| 1e9 / rate),
        (Better::Higher, unit) => (format!("1/({unit})"), f64::recip),
    };
    let value = Some(smaller_is_better(row.figure()?)).filter(|value| value.is_finite())?;
    let ends = value_interval(row).map(|ends| ends.map(smaller_is_better));
    let margin = ends.map(|[one, other]| (one - other).abs() / 2.0);
    let label = row.backend.as_ref().map(|name| results.backend_label(name));
    let backend = label.as_deref();
    Some(Entry {
        name: RowId {
            backend,
            ..row.id()
        }
        .to_string(),
        unit,
        value,
        range: margin.filter(|m| m.is_finite()).map(|m| format!("± {m}")),
        extra: format!("{}\n{provenance}", params(row)).trim_start().into(),
    })
}
