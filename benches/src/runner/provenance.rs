//! What a report says about where its figures come from.

use firebox_report::{Results, Suite};

use crate::backend::Backend;
use crate::plan::Plan;

pub fn empty_results(plan: &Plan) -> Results {
    let mut results = Results::new(plan.profile.name(), firebox_measure::system());
    results.title = Some("Firebox benchmarks".to_owned());
    results.date = Some(firebox_measure::timestamp());
    results.commit = std::env::var("FIREBOX_COMMIT").ok();
    results.command = Some(command());

    let system = &mut results.system;
    system.burn = Some(burn_version());
    system
        .versions
        .insert("firebox".to_owned(), env!("CARGO_PKG_VERSION").to_owned());
    system.versions.extend(plan.peer_versions.iter().cloned());
    let features = [
        ("fusion", cfg!(feature = "wgpu")),
        ("autotune", cfg!(feature = "autotune")),
        ("unoptimised build", cfg!(debug_assertions)),
    ];
    system.features = features
        .into_iter()
        .filter(|(_, on)| *on)
        .map(|(name, _)| name.to_owned())
        .collect();

    for job in &plan.jobs {
        if results
            .suites
            .iter()
            .all(|suite| suite.name != job.suite.name)
        {
            results
                .suites
                .push(Suite::new(job.suite.name, job.suite.title, job.suite.about));
        }
    }
    for backend in Backend::ALL {
        if plan.jobs.iter().all(|job| job.backend != Some(backend)) {
            continue;
        }
        let described = |device: &str| firebox_report::Backend::new(backend.name(), device);
        results.backends.extend(match (backend, &plan.adapter) {
            (Backend::Wgpu, Some(adapter)) => Some(
                described(&adapter.name)
                    .software(adapter.software)
                    .driver(&adapter.driver),
            ),
            (Backend::Wgpu, None) => None,
            _ => Some(described(&results.system.cpu)),
        });
    }
    results
}

/// Burn names its version nowhere but in the metadata of the files that it writes.
fn burn_version() -> String {
    let mut metadata = burn::store::SafetensorsStore::default_metadata();
    metadata
        .remove("version")
        .unwrap_or_else(|| "unknown".to_owned())
}

/// The command line as a shell would take it again.
fn command() -> String {
    let program = std::env::var("FIREBOX_COMMAND").unwrap_or_else(|_| "firebox-bench".to_owned());
    std::env::args_os().skip(1).fold(program, |line, arg| {
        line + " " + &quoted(&arg.to_string_lossy())
    })
}

fn quoted(arg: &str) -> String {
    if !arg.is_empty()
        && arg
            .chars()
            .all(|c| c.is_alphanumeric() || "-_=,./:+@".contains(c))
    {
        return arg.to_owned();
    }
    format!("'{}'", arg.replace('\'', r"'\''"))
}
