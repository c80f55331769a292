//! What a suite is, and what the runner gives it.

mod case;
mod context;
mod goal;
mod limits;
mod peer;

use anyhow::{Context as _, Result};
use serde::de::DeserializeOwned;
use toml::Table;

use crate::args::Inputs;
use crate::protocol::{Event, Link, send};
pub use case::Case;
pub use context::{Context, Hardware};
pub use goal::{FIREBOX, Goal, Judge};
pub use limits::{Limits, Problem};
pub use peer::{Peer, peer_versions};

/// What a suite's file needs, whatever it measures.
pub mod prelude {
    pub use anyhow::{Context as _, Result, ensure};
    pub use firebox_measure::{Host, Span, Subject, Timings};
    pub use firebox_report::{Better, Target, Unit};
    pub use serde::Deserialize;
    pub use serde_json::json;

    pub use super::{Case, Context, FIREBOX, Goal, Hardware, Judge, Limits, Peer, Suite};
}

/// A benchmark suite. The type holds its sizes, as a profile's table spells them; give it
/// `#[serde(deny_unknown_fields)]`, so that a misspelt key is refused.
pub trait Suite: DeserializeOwned {
    /// Its name on the command line, in profiles and in results.
    const NAME: &'static str;
    /// Its heading in reports.
    const TITLE: &'static str;
    /// What it measures, in a sentence or two.
    const ABOUT: &'static str;
    /// Whether it runs once on each backend, or once in all.
    const ON_BACKENDS: bool = true;
    /// The keys that say how large its work is. Every row states them.
    const PARAMS: &[&str];
    /// Variables for its process, where a library can be set up in no other way.
    const ENVIRONMENT: &'static [(&'static str, &'static str)] = &[];

    /// States the limits on its sizes, beyond those that [`Limits::new`] gives the usual keys. They
    /// are checked before anything runs.
    fn limit(&self, limits: &mut Limits);

    /// Whether a run that names no suites includes it, if the profile does.
    fn runs_unasked(_inputs: &Inputs) -> bool {
        true
    }

    /// Refuses inputs that its `jobs` could not use. A dry run calls it too.
    fn check_inputs(_jobs: &[Self], _inputs: &Inputs) -> Result<()> {
        Ok(())
    }

    /// Fetches or makes what it needs, once, before anything is measured.
    fn prepare(_inputs: &mut Inputs) -> Result<()> {
        Ok(())
    }

    /// Measures, inside [`Context::case`].
    fn run(&self, cx: &Context) -> Result<()>;
}

/// A [`Suite`] without its type.
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub name: &'static str,
    pub title: &'static str,
    pub about: &'static str,
    pub on_backends: bool,
    pub params: &'static [&'static str],
    pub environment: &'static [(&'static str, &'static str)],
    pub check: fn(&Table) -> Result<(), Problem>,
    pub runs_unasked: fn(&Inputs) -> bool,
    pub check_inputs: fn(Vec<Table>, &Inputs) -> Result<()>,
    pub prepare: fn(&mut Inputs) -> Result<()>,
    pub run: fn(&Table, &Context) -> Result<()>,
}

impl Entry {
    pub fn of<S: Suite>() -> Self {
        Self {
            name: S::NAME,
            title: S::TITLE,
            about: S::ABOUT,
            on_backends: S::ON_BACKENDS,
            params: S::PARAMS,
            environment: S::ENVIRONMENT,
            check: |sizes| {
                let unreadable = |error: toml::de::Error| Problem {
                    key: None,
                    message: error.message().to_owned(),
                };
                let mut limits = Limits::new(sizes);
                sizes
                    .clone()
                    .try_into::<S>()
                    .map_err(unreadable)?
                    .limit(&mut limits);
                limits.finish()
            },
            runs_unasked: S::runs_unasked,
            check_inputs: |jobs, inputs| {
                let jobs: Result<Vec<S>, _> = jobs.into_iter().map(Table::try_into).collect();
                S::check_inputs(&jobs?, inputs)
            },
            prepare: S::prepare,
            run: |sizes, cx| sizes.clone().try_into::<S>()?.run(cx),
        }
    }
}

/// Whether each value is within `tolerance`, as a share of the largest expected one.
pub fn agrees(found: &[f32], expected: &[f32], tolerance: f32) -> bool {
    let allowed = tolerance * expected.iter().fold(0.0, |most, it| it.abs().max(most));
    let is_close = |(a, b): (&f32, &f32)| (a - b).abs() <= allowed;
    found.len() == expected.len() && found.iter().zip(expected).all(is_close)
}

/// The worker process, which runs one of `suites` on one backend.
pub fn serve(suites: &[Entry]) -> Result<()> {
    let (link, order) = Link::open()?;
    let suite = suites.iter().find(|suite| suite.name == order.suite);
    let (suite, sizes) = (suite.context("no such suite")?, order.sizes.clone());
    let outcome = Context::new(order, link, suite.params).and_then(|cx| (suite.run)(&sizes, &cx));
    let failure = outcome.err().map(|error| format!("{error:#}"));
    send(&Event::SuiteEnded { failure });
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::agrees;

    #[test]
    fn a_wrong_missing_or_nan_output_does_not_agree() {
        let expected = [1.0, -2.0];
        assert!(agrees(&[1.0001, -2.0], &expected, 1e-3));
        for wrong in [&[1.1, -2.0][..], &[1.0], &[f32::NAN, -2.0]] {
            assert!(!agrees(wrong, &expected, 1e-3), "{wrong:?}");
        }
    }
}
