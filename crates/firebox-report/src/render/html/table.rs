use maud::{Markup, html};

use crate::render::{
    chart::Plots,
    table::{Column, Table},
};

pub(super) fn table(table: &Table, plots: Option<Plots>) -> Markup {
    if table.is_empty() {
        return html! {};
    }
    let class = |column: &Column| match column {
        Column::Name => None,
        Column::Prose => Some("prose"),
        Column::Figure => Some("figure"),
    };
    html! {
        div.scroll { table {
            thead { tr {
                @for (title, column) in &table.columns { th class=[class(column)] { (title) } }
                @if let Some(plots) = &plots { th.plot { (plots.axis) } }
            } }
            tbody {
                @for (index, row) in table.rows.iter().enumerate() {
                    tr {
                        @for (cell, (_, column)) in row.iter().zip(&table.columns) {
                            td class=[class(column)] {
                                @match cell.tone.class() {
                                    Some(tone) => b class=(tone) { (cell.text) },
                                    None => (cell.text),
                                }
                                @if !cell.aside.is_empty() { " " small { (cell.aside) } }
                            }
                        }
                        @if let Some(plots) = &plots { td.plot { (plots.strips[index]) } }
                    }
                    "\n"
                }
            }
        } }
    }
}
