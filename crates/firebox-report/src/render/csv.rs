//! Comma-separated values, for spreadsheets and data frames.

use firebox_stats::Summary;

use super::view::{facts, params, value_interval};
use crate::{Better, Measurement, Results, group::distinct};

const COLUMNS: &str = "suite,case,subject,backend,metric,params,status,reason,better,unit,value,\
    low,high,samples,mean,deviation,min,p95,p99,max,note,device,software,\
    machine,versions,profile,commit,date,command,complete";

pub(super) fn rows(results: &Results) -> String {
    let provenance = provenance(results);
    let mut writer = csv::Writer::from_writer(Vec::new());
    let header = COLUMNS.split(',').map(String::from).collect();
    let rows = results.measurements.iter();
    let records = rows.map(|row| [fields(results, row), provenance.clone()].concat());
    for record in std::iter::once(header).chain(records) {
        let written = writer.write_record(record);
        written.expect("records of one length can be written to memory");
    }
    let bytes = writer.into_inner().expect("memory can be flushed");
    String::from_utf8_lossy(&bytes).into()
}

fn fields(results: &Results, row: &Measurement) -> Vec<String> {
    let better = match row.better {
        Better::Lower => "lower",
        Better::Higher => "higher",
        Better::Neither => "neither",
    };
    let names = [
        &row.suite,
        &row.case,
        &row.subject,
        row.backend.as_deref().unwrap_or_default(),
        &row.metric,
        &params(row),
        row.status.name(),
        row.reason.as_deref().unwrap_or_default(),
        better,
        row.unit.name(),
    ]
    .map(text);
    let interval = value_interval(row);
    let summary = Summary::of(&row.samples).ok();
    let figures = [
        row.figure(),
        interval.map(|[low, _]| low),
        interval.map(|[_, high]| high),
        summary.map(|summary| summary.count as f64),
        summary.map(|summary| summary.mean),
        summary.and_then(|summary| summary.deviation),
        summary.map(|summary| summary.min),
        summary.map(|summary| summary.p95.value),
        summary.map(|summary| summary.p99.value),
        summary.map(|summary| summary.max),
    ]
    .map(|figure| figure.filter(|f| f.is_finite()).map(|f| f.to_string()));
    let backend = row.backend.as_ref().and_then(|name| results.backend(name));
    let rest = [
        row.note.as_deref().map(text),
        backend.map(|backend| text(&backend.device)),
        backend.map(|backend| backend.software.to_string()),
    ];
    let optional = figures
        .into_iter()
        .chain(rest)
        .map(Option::unwrap_or_default);
    names.into_iter().chain(optional).collect()
}

fn provenance(results: &Results) -> Vec<String> {
    let joined = |values: Vec<String>| text(&distinct(values).join("; "));
    let fact = |wanted: &str| {
        let all = results.runs().flat_map(facts);
        joined(
            all.filter(|(name, _)| name == wanted)
                .map(|f| f.1)
                .collect(),
        )
    };
    let mut fields = Vec::from(["Machine", "Versions", "Profile", "Commit", "Date"].map(fact));
    fields.push(joined(
        results.runs().flat_map(|r| r.command.clone()).collect(),
    ));
    fields.push(results.complete.to_string());
    fields
}

/// A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first.
fn text(text: &str) -> String {
    if text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@']) {
        format!("'{text}")
    } else {
        text.into()
    }
}
