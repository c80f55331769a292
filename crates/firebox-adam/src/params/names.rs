//! The names that files keep parameters under. A name is the path, unless a hand-written module
//! gives several parameters the same one: then the names go on as `path#2`.

use std::collections::HashMap;

use super::parameter::Parameter;

/// The name of the `nth` parameter with one path, from 0.
pub(crate) fn name(path: &str, nth: usize) -> String {
    match nth {
        0 => path.to_owned(),
        _ => format!("{path}#{}", nth + 1),
    }
}

/// The name to save each of `rows` under.
pub fn names<'a>(rows: impl IntoIterator<Item = &'a Parameter>) -> Vec<String> {
    paired_names(rows, |_| None)
}

/// The name to load each of `rows` from. `saved_id` gives the id that a file has under a name.
/// Rows that share a path are paired by their ids if the file has all of those, and else in order.
pub fn paired_names<'a, 'b>(
    rows: impl IntoIterator<Item = &'a Parameter>,
    saved_id: impl Fn(&str) -> Option<&'b str>,
) -> Vec<String> {
    let (mut names, mut by_path) = (Vec::new(), HashMap::<_, Vec<_>>::new());
    for (index, row) in rows.into_iter().enumerate() {
        let sharers = by_path.entry(row.path()).or_default();
        names.push(name(row.path(), sharers.len()));
        sharers.push((index, row.id.to_string()));
    }
    for (path, sharers) in by_path {
        let saved = |nth| Some((name(path, nth), saved_id(&name(path, nth))?));
        let mut free: Vec<_> = (0..).map_while(saved).collect();
        let by_id = sharers.into_iter().map(|(index, id)| {
            let position = free.iter().position(|(_, saved)| *saved == id)?;
            Some((index, free.remove(position).0))
        });
        for (index, name) in by_id.collect::<Option<Vec<_>>>().unwrap_or_default() {
            names[index] = name;
        }
    }
    names
}
