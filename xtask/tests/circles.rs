//! No file of any crate imports itself by way of others.
//!
//! A path counts for the file that defines what it names, and for each file that re-exports it on
//! the way, unless that is the user's own parent. A re-export alone is no import, and neither is
//! anything under `#[cfg(test)]`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// A module's place in its crate, or a path as it is written.
type Segments = Vec<String>;

#[derive(Default)]
struct Module {
    file: String,
    /// What each `use` brings in, by its name here.
    imports: BTreeMap<String, Segments>,
    /// The paths that its code names.
    paths: Vec<Segments>,
}

#[derive(Default)]
struct Crate(BTreeMap<Segments, Module>);

impl Crate {
    fn read(src: &Path) -> Self {
        let mut this = Self::default();
        let root = ["lib.rs", "main.rs"].map(|name| src.join(name));
        let root = root.iter().find(|path| path.exists()).unwrap();
        this.read_file(src, root, &[]);
        this
    }

    fn read_file(&mut self, src: &Path, file: &Path, place: &[String]) {
        let name = file.strip_prefix(src).unwrap().display().to_string();
        self.0.entry(place.to_vec()).or_default().file = name;
        self.scan(
            src,
            fs::read_to_string(file).unwrap().parse().unwrap(),
            place,
        );
    }

    fn scan(&mut self, src: &Path, code: TokenStream, place: &[String]) {
        use TokenTree::{Group, Ident};
        let tokens: Vec<_> = code.into_iter().collect();
        let mut rest = &tokens[..];
        while !rest.is_empty() {
            let module = self.0.get_mut(place).unwrap();
            let taken = match rest {
                [hash, attribute, ..]
                    if is(hash, '#') && attribute.to_string().replace(' ', "") == "[cfg(test)]" =>
                {
                    item_length(rest)
                }
                [Ident(word), Ident(name), body, ..] if word == "mod" => {
                    let child = [place, &[name.to_string()]].concat();
                    if let Group(body) = body {
                        let file = module.file.clone();
                        self.0.entry(child.clone()).or_default().file = file;
                        self.scan(src, body.stream(), &child);
                    } else {
                        let stem = src.join(child.join("/"));
                        let files = [stem.with_extension("rs"), stem.join("mod.rs")];
                        for file in files.iter().filter(|file| file.exists()) {
                            self.read_file(src, file, &child);
                        }
                    }
                    3
                }
                [Ident(word), tree @ ..] if word == "use" => {
                    let end = tree.iter().position(|token| is(token, ';')).unwrap_or(0);
                    module.import(&tree[..end], Vec::new());
                    end + 1
                }
                [Group(group), ..] => {
                    self.scan(src, group.stream(), place);
                    1
                }
                // A field or a method may share its name with a function that is re-exported.
                [dot, Ident(_), ..] if is(dot, '.') => 2,
                [Ident(_), ..] => {
                    let (path, length) = leading_path(rest);
                    module.paths.push(path);
                    length
                }
                _ => 1,
            };
            rest = &rest[taken..];
        }
    }

    /// The modules that `path` leads through, ending with the one that defines what it names. There
    /// are none unless that is an item of this crate.
    fn route(&self, place: &[String], path: &[String], from_outside: bool) -> Vec<Segments> {
        let (Some((first, rest)), Some(module)) = (path.split_first(), self.0.get(place)) else {
            return Vec::new();
        };
        let child = [place, std::slice::from_ref(first)].concat();
        match first.as_str() {
            "crate" => self.route(&[], rest, true),
            "super" => self.route(&place[..place.len() - 1], rest, true),
            "self" => self.route(place, rest, true),
            _ if !rest.is_empty() && self.0.contains_key(&child) => self.route(&child, rest, true),
            _ => match module.imports.get(first) {
                // As in `use anyhow::anyhow`.
                Some(import) if import[0] == *first && !self.0.contains_key(&child) => Vec::new(),
                Some(import) => {
                    let mut route = self.route(place, &[import, rest].concat(), false);
                    if from_outside && !route.is_empty() {
                        route.insert(0, place.to_vec());
                    }
                    route
                }
                None if from_outside && !self.0.contains_key(&child) => vec![place.to_vec()],
                None => Vec::new(),
            },
        }
    }

    /// The files that the module at `place` needs for `path`.
    fn files_for(&self, place: &[String], path: &[String]) -> Vec<&str> {
        let mut route = self.route(place, path, false);
        let definer = route.pop();
        route.retain(|through| !place.starts_with(through));
        let modules = route.into_iter().chain(definer);
        modules.map(|module| &*self.0[&module].file).collect()
    }

    /// Each group of files that import each other.
    fn circles(&self) -> BTreeSet<Vec<&str>> {
        let mut reach: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
        for (place, module) in &self.0 {
            let paths = module.paths.iter();
            let files = paths.flat_map(|path| self.files_for(place, path));
            let others = files.filter(|file| *file != module.file);
            reach.entry(&module.file).or_default().extend(others);
        }
        for via in reach.clone().into_keys() {
            let beyond = reach[via].clone();
            for files in reach.values_mut().filter(|files| files.contains(via)) {
                files.extend(&beyond);
            }
        }
        let circles = reach.iter().map(|(file, files)| {
            let mutual = files.iter().filter(|other| reach[*other].contains(file));
            mutual.copied().collect::<Vec<_>>()
        });
        circles.filter(|circle| !circle.is_empty()).collect()
    }
}

impl Module {
    fn import(&mut self, tree: &[TokenTree], mut prefix: Segments) {
        let (path, length) = leading_path(tree);
        prefix.extend(path.into_iter().filter(|segment| segment != "self"));
        match &tree[length..] {
            [.., TokenTree::Group(list)] => {
                let list: Vec<_> = list.stream().into_iter().collect();
                for branch in list.split(|token| is(token, ',')).filter(|b| !b.is_empty()) {
                    self.import(branch, prefix.clone());
                }
            }
            [_as, TokenTree::Ident(name)] if name != "_" => {
                self.imports.insert(name.to_string(), prefix);
            }
            [] => self
                .imports
                .extend(prefix.last().cloned().map(|name| (name, prefix))),
            // What `*` and `as _` bring in is used under no name that could be followed.
            [.., star] if is(star, '*') => self.paths.push([prefix, vec!["*".into()]].concat()),
            _ => self.paths.push(prefix),
        }
    }
}

fn is(token: &TokenTree, sign: char) -> bool {
    matches!(token, TokenTree::Punct(found) if found.as_char() == sign)
}

fn item_length(tokens: &[TokenTree]) -> usize {
    let is_end = |token: &TokenTree| match token {
        TokenTree::Group(group) => group.delimiter() == Delimiter::Brace,
        other => is(other, ';'),
    };
    tokens.iter().position(is_end).map_or(1, |end| end + 1)
}

/// The `a::b::c` that `tokens` start with, and how many tokens that is.
fn leading_path(tokens: &[TokenTree]) -> (Segments, usize) {
    let mut path = Vec::new();
    for segment in tokens.chunks(3) {
        let TokenTree::Ident(name) = &segment[0] else {
            break;
        };
        path.push(name.to_string());
        if segment.len() < 3 || !segment[1..].iter().all(|token| is(token, ':')) {
            break;
        }
    }
    let length = (3 * path.len()).saturating_sub(2);
    (path, length)
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let libraries = fs::read_dir(root.join("crates")).unwrap();
    let libraries = libraries.map(|entry| entry.unwrap().path());
    let mut found = Vec::new();
    for folder in libraries.chain(["benches", "xtask"].map(|name| root.join(name))) {
        let name = folder.file_name().unwrap().to_str().unwrap();
        for circle in Crate::read(&folder.join("src")).circles() {
            found.push(format!("{name}: {}", circle.join(" ")));
        }
    }
    assert!(found.is_empty(), "\n{}", found.join("\n"));
}

#[test]
fn a_circle_is_followed_through_re_exports_and_a_re_export_alone_is_none() {
    let src = Path::new(env!("CARGO_TARGET_TMPDIR")).join("circles");
    fs::create_dir_all(src.join("page")).unwrap();
    for (file, code) in [
        (
            "lib.rs",
            "mod a; mod b; mod c; mod d; mod chart; mod page; pub use {a::A, c::C, d::D}; pub struct Root;",
        ),
        (
            "a.rs",
            "use crate::{Root, b::{self}}; pub struct A(b::B, Root);",
        ),
        (
            "b.rs",
            "mod inner { pub type T = super::super::C; } pub struct B(inner::T);",
        ),
        (
            "c.rs",
            "use crate::A as First; pub struct C(Box<First>); #[cfg(test)] use crate::D;",
        ),
        ("d.rs", "/// Not [`crate::b`].\npub struct D(crate::A);"),
        ("chart.rs", "pub struct Chart(crate::page::Plots);"),
        (
            "page.rs",
            "mod table; pub use table::Plots; pub struct Page(crate::chart::Chart);",
        ),
        ("page/table.rs", "pub struct Plots;"),
    ] {
        fs::write(src.join(file), code).unwrap();
    }
    assert_eq!(
        Crate::read(&src).circles(),
        [vec!["a.rs", "b.rs", "c.rs"], vec!["chart.rs", "page.rs"]].into()
    );
}
