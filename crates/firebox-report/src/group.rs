use std::{collections::HashMap, hash::Hash};

/// Groups items by a key, in the order in which the keys first appear.
pub(crate) fn group_by<T, K: Clone + Eq + Hash>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> Vec<(K, Vec<T>)> {
    let mut places = HashMap::new();
    let mut groups: Vec<(K, Vec<T>)> = Vec::new();
    for item in items {
        let place = *places.entry(key(&item)).or_insert_with_key(|key| {
            groups.push((key.clone(), Vec::new()));
            groups.len() - 1
        });
        groups[place].1.push(item);
    }
    groups
}

/// The distinct items, in the order in which they first appear.
#[cfg(feature = "render")]
pub(crate) fn distinct<T: Clone + Eq + Hash>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let groups = group_by(items, T::clone).into_iter();
    groups.map(|(item, _)| item).collect()
}
